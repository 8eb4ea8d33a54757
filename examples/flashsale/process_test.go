//go:build unix

package main

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// mainEnv makes the test binary the program, so that it too runs under -race.
const mainEnv = "FLASHSALE_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(mainEnv) != "" {
		main()
		return
	}
	m.Run()
}

// program is a running flashsale. Every process that it starts inherits its
// standard error, so the output ends only when all of them have.
type program struct {
	t      *testing.T
	cmd    *exec.Cmd
	lines  *bufio.Scanner
	output string
}

// launch starts the program as a shell would. Of the settings that choose its
// servers, it gets only those in env.
func launch(t *testing.T, env []string, args ...string) *program {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	r, w, err := os.Pipe()
	must(t, err)
	defer w.Close()
	must(t, r.SetReadDeadline(time.Now().Add(3*time.Minute)))

	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "OTEL_") || strings.HasPrefix(entry, "REDIS_URL=")
	})
	cmd := exec.Command(self, args...)
	cmd.Env = slices.Concat(inherited, env, []string{mainEnv + "=1", "GORACE=atexit_sleep_ms=0"})
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = w, w, ownProcessGroup()
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		_ = r.Close()
	})
	return &program{t: t, cmd: cmd, lines: bufio.NewScanner(r)}
}

func (p *program) next() bool {
	if !p.lines.Scan() {
		return false
	}
	p.output += p.lines.Text() + "\n"
	return true
}

// await returns the next line that contains text.
func (p *program) await(text string) string {
	p.t.Helper()
	for p.next() {
		if strings.Contains(p.lines.Text(), text) {
			return p.lines.Text()
		}
	}
	p.t.Fatalf("no line has %q:\n%s", text, p.output)
	return ""
}

// signal goes to the program's process group, as a terminal's does.
func (p *program) signal(sig syscall.Signal) {
	p.t.Helper()
	must(p.t, syscall.Kill(-p.cmd.Process.Pid, sig))
}

// finish waits until no process is left, and checks the exit code: -1 if killed.
func (p *program) finish(want int) {
	p.t.Helper()
	for more := true; more; {
		more = p.next()
	}
	if err := p.lines.Err(); err != nil {
		p.t.Fatalf("a process is left (%v):\n%s", err, p.output)
	}
	_ = p.cmd.Wait()
	if got := p.cmd.ProcessState.ExitCode(); got != want || strings.Contains(p.output, "DATA RACE") {
		p.t.Fatalf("exit code %d, want %d:\n%s", got, want, p.output)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
