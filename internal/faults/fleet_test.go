package faults_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/faults"
	"github.com/latchkey/latchkey/internal/redistest/child"
	"github.com/latchkey/latchkey/internal/relay"
)

// recoveryLimit is how long after a fault a caller may go without a lock before
// it counts as stranded.
const recoveryLimit = 30 * time.Second

// buildWorker builds the worker, with the race detector if this test has it.
func buildWorker(t *testing.T, flags ...string) string {
	t.Helper()
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		flags = append(flags, "-race")
	}
	bin := filepath.Join(t.TempDir(), "worker")
	if out, err := exec.Command("go", slices.Concat([]string{"build", "-o", bin}, flags, []string{"./worker"})...).CombinedOutput(); err != nil {
		t.Fatalf("building the worker: %v\n%s", err, out)
	}
	return bin
}

// worker is one client machine: a process, and its own relay to each server.
type worker struct {
	config  faults.Config
	relays  []*relay.Relay // in the order of run.servers
	proc    *child.Process
	stdin   *os.File
	stdout  *os.File
	answers *bufio.Reader
}

func (r *run) addWorker() {
	w := &worker{config: r.config}
	w.config.Relays = map[string]string{}
	for _, server := range r.servers {
		link := relay.Start(r.t, server.Addr)
		w.relays = append(w.relays, link)
		w.config.Relays[server.Addr] = link.Addr
	}
	r.workers = append(r.workers, w)
	r.spawn(w)
}

// spawn starts a new process for w.
func (r *run) spawn(w *worker) {
	w.config.ID = len(r.histories) + 1
	w.config.History = filepath.Join(r.dir, fmt.Sprintf("worker-%d", w.config.ID))
	r.histories = append(r.histories, w.config.History)
	arg, err := json.Marshal(w.config)
	r.must(err)

	stderr, err := os.Create(w.config.History + ".log")
	r.must(err)
	defer stderr.Close()
	commands, stdin, err := os.Pipe()
	r.must(err)
	defer commands.Close()
	stdout, answers, err := os.Pipe()
	r.must(err)
	defer answers.Close()

	cmd := exec.Command(r.bin, string(arg))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = commands, answers, stderr
	cmd.Env = append(os.Environ(), "GORACE=halt_on_error=1")
	proc, err := child.Start(cmd)
	r.must(err)
	w.proc, w.stdin, w.stdout, w.answers = proc, stdin, stdout, bufio.NewReader(stdout)
	r.t.Cleanup(func() {
		proc.Kill()
		_ = stdin.Close()
		_ = stdout.Close()
	})
}

// command sends a line to every worker and waits for all the answers.
func (r *run) command(line string) error {
	for _, w := range r.workers {
		_, _ = fmt.Fprintln(w.stdin, line) // a dead worker shows in its answer
		r.must(w.stdout.SetReadDeadline(time.Now().Add(recoveryLimit)))
	}
	for _, w := range r.workers {
		var ran int
		if _, err := fmt.Fscanln(w.answers, &ran); err != nil {
			_ = w.proc.Signal(syscall.SIGQUIT) // for its stacks
			<-w.proc.Done()
			return fmt.Errorf("worker %d failed or has a stranded caller: no answer to %q: %w\n%s", w.config.ID, line, err, w.log())
		}
		r.operations += ran
	}
	return nil
}

// log returns what the process wrote, less go-redis's complaints about the faults.
func (w *worker) log() string {
	text, err := os.ReadFile(w.config.History + ".log")
	if err != nil {
		return err.Error()
	}
	lines := slices.Collect(strings.Lines(string(text)))
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "redis: ") }), "")
}
