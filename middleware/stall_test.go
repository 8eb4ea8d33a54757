package middleware_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/keyfunc"
)

// hideDeadlines is the usual logging wrapper, which has no Unwrap.
func hideDeadlines(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(struct{ http.ResponseWriter }{w}, r) })
}

// untilItFails writes until w returns an error.
func untilItFails(w io.Writer) error {
	for chunk := make([]byte, 1<<20); ; {
		if _, err := w.Write(chunk); err != nil {
			return err
		}
	}
}

// stalling returns a locked handler that runs op, and a function that checks
// that op timed out and that the lock is free again.
func stalling(t *testing.T, op func(http.ResponseWriter, *http.Request) error) (http.Handler, func()) {
	g := newRig(t)
	result := make(chan error, 1)
	h := g.Lock(fixed, guard.WithTTL(shortLease))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { result <- op(w, r) }))
	return h, func() {
		t.Helper()
		if err := receive(t, result); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the handler got %v", err)
		}
		g.hold("product::7")()
	}
}

func TestClientThatStopsReadingLosesTheLock(t *testing.T) {
	for name, wrap := range map[string]wrapper{"direct": pass, "wrapped": hideDeadlines} {
		t.Run(name, func(t *testing.T) {
			onBothProtocols(t, func(t *testing.T, start starter) {
				h, check := stalling(t, func(w http.ResponseWriter, _ *http.Request) error { return untilItFails(w) })
				s := start(wrap(h))
				resp, err := s.Client().Get(s.URL)
				if err != nil {
					t.Fatal(err)
				}
				defer resp.Body.Close()
				check()
				if _, err := io.Copy(io.Discard, resp.Body); err == nil {
					t.Error("the cut response looks whole")
				}
			})
		})
	}
}

func TestClientThatStopsSendingLosesTheLock(t *testing.T) {
	for name, wrap := range map[string]wrapper{"direct": pass, "wrapped": hideDeadlines} {
		t.Run(name, func(t *testing.T) {
			onBothProtocols(t, func(t *testing.T, start starter) {
				h, check := stalling(t, func(_ http.ResponseWriter, r *http.Request) error {
					defer r.Body.Close()
					_, err := io.Copy(io.Discard, r.Body)
					return err
				})
				s := start(wrap(h))
				silence, end := io.Pipe()
				defer end.Close()
				go fetch(t.Context(), s, "POST /", io.MultiReader(strings.NewReader(strings.Repeat("x", 100<<10)), silence))
				check()
			})
		})
	}
}

// net/http reads the rest of the request before it sends a header.
func TestUnreadBodyCannotStallAFlush(t *testing.T) {
	h, check := stalling(t, func(w http.ResponseWriter, r *http.Request) error {
		r.Body.Close()
		return http.NewResponseController(w).Flush()
	})
	dial(t, serve(t, h), "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 200000\r\n\r\n"+strings.Repeat("x", 100<<10))
	check()
}

// A deafConn stops reading once told to.
type deafConn struct {
	net.Conn
	deaf *atomic.Bool
	end  <-chan struct{}
}

func (c deafConn) Read(p []byte) (int, error) {
	if c.deaf.Load() {
		<-c.end
	}
	return c.Conn.Read(p)
}

// HTTP/2 enforces a deadline by writing a frame, which cannot leave either.
func TestHTTP2ClientThatStopsReadingItsSocketLosesTheLock(t *testing.T) {
	var deaf atomic.Bool
	h, check := stalling(t, func(w http.ResponseWriter, _ *http.Request) error {
		deaf.Store(true)
		return untilItFails(w)
	})
	s := httptest.NewUnstartedServer(h)
	s.EnableHTTP2 = true
	s.StartTLS()
	t.Cleanup(s.Close)
	transport := s.Client().Transport.(*http.Transport)
	transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 30, MaxReceiveBufferPerConnection: 1 << 30}
	transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, addr)
		return deafConn{c, &deaf, t.Context().Done()}, err
	}
	go fetch(t.Context(), s, "GET /", nil)
	check()
}

func TestStalledHijackedConnectionLosesTheLock(t *testing.T) {
	for name, op := range map[string]func(*bufio.ReadWriter) error{
		"read":  func(rw *bufio.ReadWriter) error { _, err := rw.ReadByte(); return err },
		"write": func(rw *bufio.ReadWriter) error { return untilItFails(rw) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, check := stalling(t, func(w http.ResponseWriter, _ *http.Request) error {
				conn, rw, err := w.(http.Hijacker).Hijack()
				if err != nil {
					return err
				}
				defer conn.Close()
				return op(rw)
			})
			dial(t, serve(t, h), "GET / HTTP/1.1\r\nHost: x\r\n\r\n")
			check()
		})
	}
}

func TestRequestQueuesOnlyOnceItsBodyIsIn(t *testing.T) {
	g := newRig(t)
	s := serve(t, g.Lock(keyfunc.Template("product::{query.id:int}"))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, r.Body)
	})))
	const head = "POST /?id=%s HTTP/1.1\r\nHost: x\r\nConnection: close\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n"

	if got, _ := bufio.NewReader(dial(t, s, fmt.Sprintf(head, "x"))).ReadString('\n'); !strings.Contains(got, "400") {
		t.Errorf("a bad key got %q before its body was sent", got)
	}

	c := dial(t, s, fmt.Sprintf(head, "7"))
	in := bufio.NewReader(c)
	if got, _ := in.ReadString('\n'); !strings.Contains(got, "100 Continue") {
		t.Fatalf("got %q", got)
	}
	fmt.Fprint(c, "ord")
	g.hold("product::7")()
	fmt.Fprint(c, "er")
	if got, err := io.ReadAll(in); !strings.HasSuffix(string(got), "\r\n\r\norder") {
		t.Errorf("got %q, %v", got, err)
	}
}

// A slowWriter takes a while for each byte, like a thin link.
type slowWriter struct{ *httptest.ResponseRecorder }

func (w slowWriter) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * time.Microsecond)
	return w.ResponseRecorder.Write(p)
}

func TestSlowClientIsNotAStalledOne(t *testing.T) {
	t.Parallel()
	w := slowWriter{httptest.NewRecorder()}
	newRig(t).Lock(fixed, guard.WithTTL(shortLease))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if _, err := w.Write(make([]byte, 1<<20)); err != nil { // takes two leases
			t.Error(err)
		}
	})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	if w.Body.Len() != 1<<20 {
		t.Errorf("%d bytes arrived", w.Body.Len())
	}
}

func TestSlowHandlerIsNotAStalledClient(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, start starter) {
		s := start(newRig(t).Lock(fixed, guard.WithTTL(shortLease))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n, _ := io.Copy(io.Discard, r.Body)
			w.(http.Flusher).Flush()
			time.Sleep(2 * shortLease)
			fmt.Fprint(w, n, r.Context().Err())
		})))
		if got := fetch(t.Context(), s, "POST /", strings.NewReader(strings.Repeat("x", 200000))); got.body != "200000 <nil>" {
			t.Errorf("got %q, %v", got.body, got.err)
		}
	})
}

func TestServersOwnTimeoutsStand(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, start starter) {
		result := make(chan error, 1)
		h := newRig(t).Lock(fixed, guard.WithTTL(time.Hour))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, err := io.Copy(io.Discard, r.Body)
			for ; err == nil; time.Sleep(10 * time.Millisecond) {
				fmt.Fprint(w, "tick")
				err = http.NewResponseController(w).Flush()
			}
			result <- err
		}))

		fetch(t.Context(), start(h, func(s *http.Server) { s.WriteTimeout = shortLease }), "GET /", nil)
		_ = receive(t, result) // the protocols differ in the error; that the loop ended is the point

		s := start(h, func(s *http.Server) { s.ReadTimeout = shortLease })
		silence, end := io.Pipe()
		defer end.Close()
		go fetch(t.Context(), s, "POST /", io.MultiReader(strings.NewReader(strings.Repeat("x", 100<<10)), silence))
		if err := receive(t, result); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the read ended with %v", err)
		}
	})
}
