package relay

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// alarm sleeps on a timerfd. An idle Go runtime rounds its own timers up to a
// millisecond, but wakes at once for a readable file.
type alarm struct {
	fd   int
	file *os.File
}

// sleep must be given the same ctx on every call.
func (a *alarm) sleep(ctx context.Context, d time.Duration) {
	if a.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			panic(os.NewSyscallError("timerfd_create", err))
		}
		a.fd, a.file = fd, os.NewFile(uintptr(fd), "timerfd")
		context.AfterFunc(ctx, func() { _ = a.file.SetReadDeadline(time.Now()) })
	}
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		panic(os.NewSyscallError("timerfd_settime", err))
	}
	var expirations [8]byte
	_, _ = a.file.Read(expirations[:]) // fails only when ctx has ended
}

func (a *alarm) close() {
	if a.file != nil {
		_ = a.file.Close()
	}
}
