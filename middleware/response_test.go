package middleware_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/keyfunc"
)

// The client must not be able to tell that the response was held back.
func TestResponseIsTheSameWithAndWithoutTheLock(t *testing.T) {
	handlers := map[string]func(http.ResponseWriter){
		"nothing":     func(http.ResponseWriter) {},
		"header only": func(w http.ResponseWriter) { w.Header().Set("X-A", "1") },
		"sniffed":     func(w http.ResponseWriter) { fmt.Fprint(w, "<html>") },
		"late header": func(w http.ResponseWriter) {
			h := w.Header()
			w.WriteHeader(http.StatusCreated)
			h.Set("X-Late", "1")
		},
		"no content": func(w http.ResponseWriter) {
			w.WriteHeader(http.StatusNoContent)
			if _, err := fmt.Fprint(w, "x"); err == nil {
				t.Error("a 204 took a body")
			}
		},
		"early hints": func(w http.ResponseWriter) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del("Link")
			w.WriteHeader(http.StatusAccepted)
		},
		"flushed": func(w http.ResponseWriter) {
			w.(http.Flusher).Flush()
			fmt.Fprint(w, "after")
		},
	}
	for _, size := range []int{1, 64 << 10, 64<<10 + 1, 1 << 20} {
		handlers[fmt.Sprint("trailers ", size)] = func(w http.ResponseWriter) {
			w.Header().Set("Trailer", "X-Sum")
			fmt.Fprint(w, strings.Repeat("x", size))
			w.Header().Set("X-Sum", "1")
			w.Header().Set(http.TrailerPrefix+"X-More", "2")
		}
	}
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handlers[r.URL.Path[1:]](w) })

	onBothProtocols(t, func(t *testing.T, start starter) {
		plain, locked := start(h), start(newRig(t).Lock(fixed)(h))
		observe := func(s *httptest.Server, request string) (reply, string) {
			var hints string
			got := fetch(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
				Got1xxResponse: func(code int, h textproto.MIMEHeader) error { hints += fmt.Sprint(code, h); return nil },
			}), s, request, nil)
			got.header.Del("Date")
			return got, hints
		}
		for name := range handlers {
			for _, method := range []string{"GET", "HEAD"} {
				want, wantHints := observe(plain, method+" /"+name)
				got, gotHints := observe(locked, method+" /"+name)
				if !reflect.DeepEqual(got, want) || gotHints != wantHints {
					t.Errorf("%s %s:\n got %.40v %s\nwant %.40v %s", method, name, got, gotHints, want, wantHints)
				}
			}
		}
	})
}

func TestBodiesOfAnySizeArriveWhole(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, start starter) {
		g := newRig(t)
		var wg sync.WaitGroup
		for _, buffer := range []int{0, -1, 10, 200 << 10} {
			g.RequestBuffer, g.ResponseBuffer = buffer, buffer
			s := start(g.Lock(keyfunc.Template("k::{query.n}"))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, err := io.ReadAll(r.Body)
				if err != nil {
					t.Error(err)
				}
				for rnd := rand.New(rand.NewPCG(1, uint64(len(body)))); len(body) > 0; {
					n, _ := w.Write(body[:min(len(body), 1<<rnd.IntN(19))])
					body = body[n:]
				}
			})))
			for i, size := range []int{0, 1, 10, 11, 64<<10 - 1, 64 << 10, 64<<10 + 1, 700 << 10} {
				wg.Go(func() {
					data := make([]byte, size)
					_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(data)
					for _, body := range []io.Reader{bytes.NewReader(data), iotest.HalfReader(bytes.NewReader(data))} { // with and without a length
						if got := fetch(t.Context(), s, fmt.Sprint("POST /?n=", i), body); got.body != string(data) {
							t.Errorf("buffers of %d: %d bytes came back as %d, %v", buffer, size, len(got.body), got.err)
						}
					}
				})
			}
		}
		wg.Wait()
	})
}

// A spy is told of each write that reaches the server's writer.
type spy struct {
	http.ResponseWriter
	onWrite func()
}

func (s spy) Write(p []byte) (int, error) {
	s.onWrite()
	return s.ResponseWriter.Write(p)
}

func TestResponseUpToTheBufferIsSentAfterTheRelease(t *testing.T) {
	g := newRig(t)
	for size, want := range map[int]bool{64 << 10: false, 64<<10 + 1: true} {
		var held []bool
		w := spy{httptest.NewRecorder(), func() { held = append(held, g.held("product::7")) }}
		g.Lock(fixed)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(make([]byte, size))
		})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		if len(held) == 0 || held[0] != want {
			t.Errorf("%d bytes: held during the writes: %v", size, held)
		}
	}
}

func TestPanicOfTheServersWriterReachesTheHandler(t *testing.T) {
	armed := true
	boom := func() {
		if armed {
			armed = false
			panic("boom")
		}
	}
	newRig(t).Lock(fixed)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		defer func() {
			if p := recover(); p != "boom" {
				t.Errorf("recovered %v", p)
			}
		}()
		_, _ = w.Write(make([]byte, 64<<10+1))
	})).ServeHTTP(spy{httptest.NewRecorder(), boom}, httptest.NewRequest(http.MethodGet, "/", nil))
}

func TestWriterAndBodyAreDeadOnceTheHandlerReturns(t *testing.T) {
	var kept http.ResponseWriter
	var body io.Reader
	newRig(t).Lock(fixed)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kept, body = w, r.Body
		fmt.Fprint(w, "x")
	})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader("order")))
	if _, err := fmt.Fprint(kept, "late"); err == nil {
		t.Error("a late write went to a pooled buffer")
	}
	if got, err := io.ReadAll(body); !errors.Is(err, http.ErrBodyReadAfterClose) {
		t.Errorf("a late read got %q, %v", got, err)
	}
}

func TestBodyErrorIsKeptForTheHandler(t *testing.T) {
	h := http.MaxBytesHandler(newRig(t).Lock(fixed)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		_, tooLarge := errors.AsType[*http.MaxBytesError](err)
		fmt.Fprint(w, string(body), " ", tooLarge)
	})), 3)
	if got := fetch(t.Context(), serve(t, h), "POST /", strings.NewReader("order")); got.body != "ord true" {
		t.Errorf("got %q", got.body)
	}
}

func TestUploadsTemporaryFilesAreRemoved(t *testing.T) {
	g := newRig(t)
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	files := func() int { entries, _ := os.ReadDir(dir); return len(entries) }
	s := serve(t, g.Lock(fixed)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Content-Type", "multipart/form-data; boundary=b")
		fmt.Fprint(w, r.ParseMultipartForm(0), files())
	})))
	var form bytes.Buffer
	mw := multipart.NewWriter(&form)
	_ = mw.SetBoundary("b")
	part, _ := mw.CreateFormFile("f", "f")
	fmt.Fprint(part, "content")
	mw.Close()
	if got := fetch(t.Context(), s, "POST /", &form); got.body != "<nil> 1" {
		t.Fatalf("got %q", got.body)
	}
	eventually(t, "the file to go", func() bool { return files() == 0 })
}

func TestFlushAndFullDuplexStreamUnderTheLock(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, start starter) {
		g := newRig(t)
		g.RequestBuffer = -1
		s := start(g.Lock(fixed)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			rc := http.NewResponseController(w)
			err := errors.Join(rc.EnableFullDuplex(), rc.SetWriteDeadline(time.Now().Add(patience)), rc.Flush())
			for lines := bufio.NewScanner(r.Body); err == nil && lines.Scan(); err = rc.Flush() {
				fmt.Fprintln(w, lines.Text(), g.held("product::7"))
			}
			if err != nil {
				t.Error(err)
			}
		})))
		in, out := io.Pipe()
		resp, err := s.Client().Post(s.URL, "", in)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		defer out.Close()
		answers := bufio.NewReader(resp.Body)
		for _, word := range []string{"one", "two"} {
			fmt.Fprintln(out, word)
			if got, err := answers.ReadString('\n'); got != word+" true\n" {
				t.Fatalf("got %q, %v", got, err)
			}
		}
	})
}

func TestHijackedConnectionWorksUnderTheLockAndAfterIt(t *testing.T) {
	g := newRig(t)
	s := serve(t, g.Lock(fixed, guard.WithTTL(shortLease))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusSwitchingProtocols)
		conn, rw, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		echo := func() {
			line, _ := rw.ReadString('\n')
			fmt.Fprintln(rw, strings.TrimSpace(line), g.held("product::7"))
			rw.Flush()
		}
		echo()
		go func() { defer conn.Close(); echo() }()
	})))
	c := dial(t, s, "GET / HTTP/1.1\r\nHost: x\r\n\r\nearly\n")
	time.Sleep(2 * shortLease) // no stall limit once the handler has returned
	fmt.Fprintln(c, "late")
	got, err := io.ReadAll(c)
	if !bytes.HasPrefix(got, []byte("HTTP/1.1 101")) || !bytes.HasSuffix(got, []byte("\r\n\r\nearly true\nlate false\n")) {
		t.Errorf("got %q, %v", got, err)
	}
}
