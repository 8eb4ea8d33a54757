// Package child runs processes that, on Linux, die with their parent even when
// the parent is killed.
package child

import (
	"os"
	"os/exec"
	"runtime"
)

// Process is a running command.
type Process struct {
	os   *os.Process
	done chan struct{}
}

// Start starts cmd and reaps it when it ends. The caller must not call cmd.Wait.
func Start(cmd *exec.Cmd) (*Process, error) {
	dieWithParent(cmd)
	p := &Process{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(p.done)
		// The kernel's "parent" is the thread, so this one must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the caller reads cmd.ProcessState after Done
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.os = cmd.Process
	return p, nil
}

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Signal sends sig to the process.
func (p *Process) Signal(sig os.Signal) error { return p.os.Signal(sig) }

// Kill ends the process, if it still runs, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.os.Kill()
	<-p.done
}
