package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"

	"github.com/alicebob/miniredis/v2"
)

// backend is the Redis that the sale runs on.
type backend struct {
	url      string // never printed: it may carry a password
	name     string
	embedded bool
	stop     func()
}

func startBackend(ctx context.Context) (backend, error) {
	if url := os.Getenv("REDIS_URL"); url != "" {
		return backend{url: url, name: "the server in REDIS_URL", stop: func() {}}, nil
	}
	if path, err := exec.LookPath("redis-server"); err == nil && runtime.GOOS != "windows" {
		return startPrivate(ctx, path)
	}
	embedded, err := miniredis.Run()
	if err != nil {
		return backend{}, err
	}
	embedded.ClockTTL(true)
	const name = "embedded miniredis (no redis-server on the PATH)"
	return backend{url: "redis://" + embedded.Addr(), name: name, embedded: true, stop: embedded.Close}, nil
}

// untilStdinCloses runs its arguments as a child should behave, which
// redis-server does not do by itself. It leaves standard output to them alone,
// so that their early end can be seen.
const untilStdinCloses = `"$@" & exec >&-; read -r _; kill $! 2>/dev/null; wait`

func startPrivate(ctx context.Context, path string) (backend, error) {
	port, err := freePort()
	if err != nil {
		return backend{}, err
	}
	// The file name is one that does not exist, so nothing is loaded or saved.
	server, _, err := startChild(ctx, exec.Command("/bin/sh", "-c", untilStdinCloses, "sh",
		path, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dbfilename", rand.Text(),
	), "Ready to accept connections")
	if err != nil {
		return backend{}, fmt.Errorf("starting %s: %w", path, err)
	}
	return backend{url: "redis://127.0.0.1:" + port, name: "a private redis-server", stop: server.stop}, nil
}

func freePort() (string, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), listener.Close()
}
