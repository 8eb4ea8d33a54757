package middleware_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/redistest"
	"github.com/latchkey/latchkey/keyfunc"
	"github.com/latchkey/latchkey/middleware"
)

const (
	patience   = 10 * time.Second // for what should happen at once
	shortLease = 500 * time.Millisecond
)

var (
	byID  = keyfunc.Template("product::{id}")
	fixed = keyfunc.Const("product::7")
)

// A rig is a real Redis, the middleware's Locker and a rival's.
type rig struct {
	middleware.Config
	t      testing.TB
	server *redistest.Server
	redis  *redis.Client
	rival  *guard.Locker
	logs   logs
}

func newRig(t testing.TB) *rig {
	g := &rig{t: t, server: redistest.Start(t)}
	g.redis = g.server.Client(t)
	errorsOnly := slog.NewTextHandler(&g.logs, &slog.HandlerOptions{Level: slog.LevelError})
	g.Locker, g.rival = g.newLocker(guard.WithLogger(slog.New(errorsOnly))), g.newLocker()
	return g
}

func (g *rig) newLocker(opts ...guard.LockerOption) *guard.Locker {
	l, err := guard.New(g.server.Client(g.t), opts...)
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = l.Shutdown(ctx) // some tests have killed the server
	})
	return l
}

// hold takes key for the rival, waiting for it if need be.
func (g *rig) hold(key string) (release func()) {
	g.t.Helper()
	lease, err := g.rival.Acquire(context.Background(), key, guard.WithWait(patience))
	if err != nil {
		g.t.Errorf("the rival cannot have %s: %v", key, err)
		return func() {}
	}
	return func() {
		if err := lease.Release(context.Background()); err != nil {
			g.t.Error(err)
		}
	}
}

func (g *rig) held(key string) bool { return g.redis.Exists(context.Background(), key).Val() == 1 }

func (g *rig) awaitWaiter(key string) {
	g.t.Helper()
	eventually(g.t, "a waiter for "+key, func() bool {
		state, err := g.rival.Inspect(context.Background(), key)
		return err == nil && len(state.Waiters) > 0
	})
}

// lose takes r's innermost lease away, and returns once its holder knows.
func (g *rig) lose(r *http.Request) {
	lease, _ := guard.LeaseFrom(r.Context())
	g.redis.Del(context.Background(), lease.Key())
	<-lease.Context().Done()
}

type logs struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for start := time.Now(); !ok(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("gave up waiting")
		panic("unreachable")
	}
}

// sayKey answers with the key that the request holds.
func sayKey(w http.ResponseWriter, r *http.Request) {
	key := "no lock"
	if lease, ok := guard.LeaseFrom(r.Context()); ok {
		key = lease.Key()
	}
	fmt.Fprint(w, key)
}

func mustNotRun(t testing.TB) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the handler ran for %s", r.URL) }
}

// call serves a request, written as "POST /p/7", without a network.
func call(h http.Handler, request string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(request, " ")
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func serve(t testing.TB, h http.Handler) *httptest.Server {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s
}

// A starter starts a server, after the setups have adjusted it.
type starter func(h http.Handler, setups ...func(*http.Server)) *httptest.Server

func onBothProtocols(t *testing.T, test func(*testing.T, starter)) {
	for _, name := range []string{"HTTP1", "HTTP2"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(h http.Handler, setups ...func(*http.Server)) *httptest.Server {
				s := httptest.NewUnstartedServer(h)
				for _, setup := range setups {
					setup(s.Config)
				}
				if s.EnableHTTP2 = name == "HTTP2"; s.EnableHTTP2 {
					s.StartTLS()
				} else {
					s.Start()
				}
				t.Cleanup(s.Close)
				return s
			})
		})
	}
}

type reply struct {
	status          int
	header, trailer http.Header
	body            string
	err             error
}

func fetch(ctx context.Context, s *httptest.Server, request string, body io.Reader) reply {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(ctx, method, s.URL+path, body)
	if err != nil {
		return reply{err: err}
	}
	resp, err := s.Client().Do(req)
	if err != nil {
		return reply{err: err}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header, resp.Trailer, string(text), err}
}

// dial opens a connection to s and sends text on it.
func dial(t testing.TB, s *httptest.Server, text string) net.Conn {
	t.Helper()
	c, err := net.Dial("tcp", s.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(2 * patience))
	fmt.Fprint(c, text)
	return c
}

// A section fails the test if two handlers are ever in it at once.
type section struct{ inside, visits atomic.Int32 }

func (s *section) visit(t testing.TB, d time.Duration) {
	if s.inside.Add(1) > 1 {
		t.Error("two handlers held one resource")
	}
	time.Sleep(d)
	s.visits.Add(1)
	s.inside.Add(-1)
}
