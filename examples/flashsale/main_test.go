//go:build unix

package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/redistest"
)

// embedded returns an environment in which there is no redis-server.
func embedded(t *testing.T) []string { return []string{"PATH=" + t.TempDir()} }

// private returns an environment whose redis-server is the server that the other
// tests use, by whatever name that is installed.
func private(t *testing.T) []string {
	t.Helper()
	info, err := redistest.Start(t).Client(t).InfoMap(t.Context(), "server").Result()
	must(t, err)
	dir := t.TempDir()
	must(t, os.Symlink(info["Server"]["executable"], filepath.Join(dir, "redis-server")))
	return []string{"PATH=" + dir}
}

// sold reads the next row of the table, which must be lock's.
func (p *program) sold(lock string, stock int) int {
	p.t.Helper()
	var sold, oversold, rate int
	var p99 float64
	line := p.await(lock + " ")
	_, err := fmt.Sscanf(line, lock+" %d %d %d %f ms", &sold, &oversold, &rate, &p99)
	if err != nil || oversold != max(sold-stock, 0) || rate <= 0 || p99 <= 0 {
		p.t.Fatalf("bad row %q (%v)", line, err)
	}
	return sold
}

func (p *program) expectNoComplaint() {
	p.t.Helper()
	if strings.Contains(p.output, "flashsale:") || strings.Contains(p.output, "failed") {
		p.t.Errorf("the program complained:\n%s", p.output)
	}
}

func TestOnlyLatchkeySellsExactlyTheStock(t *testing.T) {
	for name, env := range map[string]func(*testing.T) []string{"private": private, "embedded": embedded} {
		t.Run(name, func(t *testing.T) {
			p := launch(t, env(t))
			p.await(name)
			none, mutex, locked := p.sold("none", 1000), p.sold("mutex", 1000), p.sold("latchkey", 1000)
			p.finish(0)
			p.expectNoComplaint()
			if none <= 1000 || mutex <= 1000 || locked != 1000 {
				t.Errorf("want two rows above the stock and the last at it:\n%s", p.output)
			}
		})
	}
}

func TestWrongCountIsAFailure(t *testing.T) {
	server := redistest.Start(t)
	rdb := server.Client(t)
	p := launch(t, []string{"REDIS_URL=redis://" + server.Addr}, "-stock=300")
	p.await("mutex ")
	keys, err := rdb.Keys(t.Context(), "*:stock:*").Result()
	must(t, err)
	// A writer that ignores the lock keeps putting the stock back.
	done := make(chan struct{})
	defer close(done)
	go func() {
		for {
			select {
			case <-done:
				return
			default:
				rdb.Set(t.Context(), keys[0], 300, 0)
			}
		}
	}()
	p.await("with Latchkey")
	p.finish(1)
}

func TestUsersRedisIsLeftAsFoundAndItsPasswordUnsaid(t *testing.T) {
	const password = "hunter2"
	server := redistest.Start(t, "--requirepass", password)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Password: password})
	defer rdb.Close()
	theirs := []string{"latchkey:fence", "product::42", "stock:42"}
	for _, key := range theirs {
		must(t, rdb.Set(t.Context(), key, "theirs", 0).Err())
	}

	for url, exitCode := range map[string]int{
		"redis://:hunter2@" + server.Addr:       0,
		"redis://:hunter2wrong@" + server.Addr:  1,
		"redis://:hunter2/x@" + server.Addr:     1,
		"redis://:hunter2%@" + server.Addr:      1,
		"redis://:hunter2@" + server.Addr + "x": 1,
	} {
		p := launch(t, []string{"REDIS_URL=" + url}, "-stock=50")
		if p.finish(exitCode); strings.Contains(p.output, password) {
			t.Errorf("the password was printed:\n%s", p.output)
		}
	}

	keys, err := rdb.Keys(t.Context(), "*").Result()
	must(t, err)
	if slices.Sort(keys); !slices.Equal(keys, theirs) {
		t.Errorf("keys = %q, want %q", keys, theirs)
	}
	for _, key := range theirs {
		if value := rdb.Get(t.Context(), key).Val(); value != "theirs" {
			t.Errorf("%s became %q", key, value)
		}
	}
}

func TestRedisThatMayEvictIsRefusedWithTheCause(t *testing.T) {
	server := redistest.Start(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
	p := launch(t, []string{"REDIS_URL=redis://" + server.Addr})
	p.await("evict")
	p.finish(1)
}

func TestNoProcessOutlivesTheSale(t *testing.T) {
	for sig, exitCode := range map[syscall.Signal]int{syscall.SIGINT: 1, syscall.SIGTERM: 1, syscall.SIGKILL: -1} {
		for moment, line := range map[string]string{"starting": "Redis:", "selling": "mutex "} {
			t.Run(sig.String()+" while "+moment, func(t *testing.T) {
				p := launch(t, private(t), "-stock=500")
				p.await(line)
				p.signal(sig)
				p.finish(exitCode)
			})
		}
	}
}

func TestServedShopSharesOneStock(t *testing.T) {
	p := launch(t, embedded(t), "-serve", "-stock=3")
	var urls []string
	for range servers {
		urls = append(urls, strings.Fields(p.await("curl"))[3])
	}
	for _, tc := range []struct {
		url  string
		want int
	}{
		{urls[0], http.StatusOK},
		{urls[1], http.StatusOK},
		{strings.Replace(urls[2], "/42/", "/042/", 1), http.StatusOK},
		{urls[3], http.StatusGone},
		{strings.Replace(urls[0], "/42/", "/7/", 1), http.StatusNotFound},
		{strings.Replace(urls[0], "/42/", "/x/", 1), http.StatusBadRequest},
	} {
		resp, err := http.Post(tc.url, "", nil)
		must(t, err)
		if resp.Body.Close(); resp.StatusCode != tc.want {
			t.Errorf("POST %s: %s, want %d", tc.url, resp.Status, tc.want)
		}
	}
	p.signal(syscall.SIGINT)
	p.finish(0)
	p.expectNoComplaint()
}

func TestBadArgumentIsNamed(t *testing.T) {
	for arg, want := range map[string]string{"-stock=0": "-stock must", "serve": `"serve"`} {
		p := launch(t, embedded(t), arg)
		p.await(want)
		p.finish(1)
	}
}

func TestTallyCountsOnlyPurchasesAsSlowest(t *testing.T) {
	var got tally
	for i := range 200 {
		got.add(time.Duration(200-i), i >= 100, fmt.Sprint("trace-", i), nil)
	}
	if got.sold != 100 || got.p99() != 198 || got.slowestTrace != "trace-100" {
		t.Errorf("sold %d, p99 %d, slowest %s", got.sold, got.p99(), got.slowestTrace)
	}
}
