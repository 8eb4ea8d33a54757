package manual

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/redistest"
)

const module = "github.com/latchkey/latchkey"

func command(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestTheLibraryImportsNoSDKAndNoServer(t *testing.T) {
	deps := command(t, root, "go", "list", "-deps", "./guard", "./middleware", "./keyfunc", "./tracing")
	if heavy := regexp.MustCompile(`.*(otel/sdk|otel/exporters|grpc|miniredis|gopher-lua|net/http/pprof).*`).FindAllString(deps, -1); heavy != nil {
		t.Errorf("it imports %v", heavy)
	}
}

func TestQuickstartRunsInAModuleOfItsOwn(t *testing.T) {
	server, dir := redistest.Start(t), t.TempDir()
	checkout, _ := filepath.Abs(root)
	if err := os.CopyFS(dir, os.DirFS(filepath.Join(root, "examples/quickstart"))); err != nil {
		t.Fatal(err)
	}
	command(t, dir, "go", "mod", "init", "shop")
	command(t, dir, "go", "mod", "edit", "-replace", module+"="+checkout, "-require", module+"@v0.0.0")
	command(t, dir, "cp", filepath.Join(checkout, "go.sum"), ".") // so that it needs no network
	command(t, dir, "go", "build", "-mod=mod", "-o", "shop")

	free, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_ = free.Close()
	shop := exec.CommandContext(t.Context(), filepath.Join(dir, "shop"))
	shop.Env, shop.Stderr = append(os.Environ(), "REDIS_ADDR="+server.Addr, "LISTEN="+free.Addr().String()), os.Stderr
	out, _ := shop.StdoutPipe()
	if err := shop.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = shop.Wait() })
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "1000 in stock\n" {
		t.Fatalf("it printed %q", line)
	}

	var body []byte
	for try := 0; body == nil && try < 500; try++ {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+free.Addr().String()+"/products/042/buy", nil)
		if resp, err := http.DefaultClient.Do(req); err == nil {
			body, _ = io.ReadAll(resp.Body)
			_ = resp.Body.Close()
		}
		time.Sleep(10 * time.Millisecond)
	}
	if got := strings.TrimSpace(string(body)); got != "nobody else holds product::42" {
		t.Errorf("it answered %q", got)
	}
}
