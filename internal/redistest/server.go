// Package redistest starts real Redis servers on loopback for tests and
// benchmarks: alone, with replicas, under Sentinel or as a Cluster.
//
// It runs the program named by $LATCHKEY_REDIS_SERVER, else redis-server or
// valkey-server from the PATH. With neither it skips the test, or fails it
// when $CI is set.
package redistest

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/redistest/child"
)

const host = "127.0.0.1"

// TB is the part of [testing.TB] that this package uses, so that a program
// can start servers too. Fatalf and Skipf must not return.
type TB interface {
	Helper()
	Cleanup(fn func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Server is one server process. It keeps nothing on disk across a restart and
// is killed at cleanup. Call its methods from the goroutine that owns the TB.
type Server struct {
	// Addr is the server's host:port.
	Addr string

	t     TB
	bin   string
	dir   string
	port  string
	args  []string
	tls   *tls.Config
	proc  *child.Process
	admin *redis.Client

	paused bool
}

// Start starts an empty server and returns once it accepts connections.
// args are added to its command line: "--maxmemory", "10mb".
func Start(t TB, args ...string) *Server {
	t.Helper()
	s := newServer(t)
	s.start(args)
	return s
}

// Client returns a new client with go-redis's defaults, closed at cleanup.
func (s *Server) Client(t TB) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: s.Addr, TLSConfig: s.tls})
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Kill ends the server with SIGKILL and waits until it is gone. Its port stays
// reserved for Restart.
func (s *Server) Kill() {
	if s.proc != nil {
		s.proc.Kill()
		s.paused = false
		_ = s.admin.Close()
	}
}

// Restart kills the server if it is running and starts it again, empty, on the
// same port and with the same arguments. extra apply to this run only.
func (s *Server) Restart(extra ...string) {
	s.t.Helper()
	s.Kill()
	// A full sync leaves a snapshot behind, which the server would load.
	for _, name := range []string{"dump.rdb", "pid"} {
		if err := os.Remove(s.path(name)); !errors.Is(err, fs.ErrNotExist) {
			must(s.t, err)
		}
	}
	log, err := os.OpenFile(s.path("log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(s.t, err)
	defer log.Close()

	cmd := exec.Command(s.bin, slices.Concat(s.args, extra)...)
	cmd.Stdout, cmd.Stderr = log, log
	s.proc, err = child.Start(cmd)
	must(s.t, err)
	s.admin = redis.NewClient(&redis.Options{Addr: s.Addr, TLSConfig: s.tls, MaxRetries: -1, DialerRetries: 1})
	await(s.t, "the server to listen", s.listening)
}

// Pause freezes the server with SIGSTOP: connections stay open and get no answer.
func (s *Server) Pause() {
	s.t.Helper()
	must(s.t, s.proc.Signal(syscall.SIGSTOP))
	s.paused = true
}

// Resume undoes Pause.
func (s *Server) Resume() {
	s.t.Helper()
	must(s.t, s.proc.Signal(syscall.SIGCONT))
	s.paused = false
}

// Log returns what the server has logged.
func (s *Server) Log() string {
	log, err := os.ReadFile(s.path("log"))
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// newServer gives a server its port and directory without starting it.
func newServer(t TB) *Server {
	t.Helper()
	s := &Server{t: t, bin: binary(t), port: strconv.Itoa(reservePort(t))}
	s.Addr = net.JoinHostPort(host, s.port)
	dir, err := os.MkdirTemp("", "redistest")
	must(t, err)
	s.dir = dir
	t.Cleanup(func() {
		s.Kill()
		_ = os.RemoveAll(dir)
	})
	return s
}

// start runs the server for the first time. lead goes before all options,
// where Sentinel wants its file.
func (s *Server) start(args []string, lead ...string) {
	s.t.Helper()
	s.args = slices.Concat(lead, []string{"--bind", host, "--port", s.port, "--dir", s.dir, "--pidfile", s.path("pid")})
	if len(lead) == 0 {
		// A diskless sync waits seconds for more replicas to join.
		s.args = append(s.args, "--save", "", "--repl-diskless-sync", "no")
	}
	s.args = append(s.args, args...)
	s.Restart()
}

// listening needs no command, so it also works behind TLS or a password.
func (s *Server) listening() error {
	if !s.running() {
		s.t.Fatalf("redistest: %s %q exited:\n%s", s.bin, s.args, s.Log())
	}
	if _, err := os.Stat(s.path("pid")); err != nil {
		return err
	}
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

// running reports whether the server is neither killed nor paused.
func (s *Server) running() bool {
	select {
	case <-s.proc.Done():
		return false
	default:
		return !s.paused
	}
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func binary(t TB) string {
	t.Helper()
	if bin := os.Getenv("LATCHKEY_REDIS_SERVER"); bin != "" {
		return bin
	}
	for _, name := range []string{"redis-server", "valkey-server"} {
		if bin, err := exec.LookPath(name); err == nil {
			return bin
		}
	}
	const missing = "no redis-server or valkey-server on the PATH; scripts/test installs one"
	if os.Getenv("CI") != "" {
		t.Fatalf("redistest: %s", missing)
	}
	t.Skipf("skipped: %s", missing)
	return ""
}

// await polls until check passes. The limit is generous because it only
// matters on a failure or a starved machine.
func await(t TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for pause := time.Millisecond; ; pause = min(2*pause, 25*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			must(t, fmt.Errorf("waiting for %s: %w", what, err))
		}
		time.Sleep(pause)
	}
}

func must(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("redistest: %v", err)
	}
}
