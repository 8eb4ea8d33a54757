//go:build unix

package main

import "syscall"

// ownProcessGroup keeps Ctrl-C from a child, so that the servers can be
// stopped before the Redis that they release their locks on.
func ownProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
