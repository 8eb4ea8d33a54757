//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// startPostgres starts an empty server on loopback and returns its URL.
func startPostgres(t *testing.T) string {
	t.Helper()
	for _, program := range []string{"initdb", "postgres"} {
		if _, err := exec.LookPath(program); err != nil {
			skip := t.Skipf
			if os.Getenv("CI") != "" {
				skip = t.Fatalf
			}
			skip("no %s on the PATH; scripts/test installs PostgreSQL", program)
		}
	}
	// Not t.TempDir, whose parent another user may be unable to enter.
	dir, err := os.MkdirTemp("", "ledger")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	owner := unprivileged(t, dir)
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(name, args...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: owner}
		cmd.Env = append(os.Environ(), "LC_ALL=C", "PGDATA="+dir)
		return cmd
	}
	if out, err := command("initdb", "--username=test", "--auth=trust", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	port := listener.Addr().(*net.TCPAddr).Port
	must(t, listener.Close())

	// The shell stops the server when its input closes, so also if the test is killed.
	server := command("/bin/sh", "-c",
		`postgres -F -h 127.0.0.1 -k "" -p "$0" 2>&1 & exec >&-; read -r _; kill -INT $!; wait`, strconv.Itoa(port))
	stdin, log := startPiped(t, server)
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = server.Wait()
	})
	var said strings.Builder
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if fmt.Fprintln(&said, lines.Text()); strings.Contains(lines.Text(), "ready to accept connections") {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return fmt.Sprintf("postgres://test@127.0.0.1:%d/postgres?sslmode=disable", port)
		}
	}
	t.Fatalf("postgres ended:\n%s", &said)
	return ""
}

// unprivileged hands dir to the user nobody if this is root, as whom PostgreSQL
// refuses to run. Otherwise it returns nil: the present user.
func unprivileged(t *testing.T, dir string) *syscall.Credential {
	t.Helper()
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	must(t, err)
	uid, err := strconv.Atoi(nobody.Uid)
	must(t, err)
	gid, err := strconv.Atoi(nobody.Gid)
	must(t, err)
	must(t, os.Chown(dir, uid, gid))
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

func startPiped(t *testing.T, cmd *exec.Cmd) (stdin io.WriteCloser, stdout io.Reader) {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err = cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	return stdin, stdout
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
