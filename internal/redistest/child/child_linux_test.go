package child_test

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/redistest/child"
)

func TestChildDiesWhenItsParentIsKilled(t *testing.T) {
	ok := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	if os.Getenv("LATCHKEY_BE_PARENT") != "" {
		cmd := exec.Command("sh", "-c", "echo started; exec sleep 60")
		cmd.Stdout = os.Stdout
		p, err := child.Start(cmd)
		ok(err)
		<-p.Done()
		return
	}

	// The pipe ends only once the parent and the child are both gone.
	r, w, err := os.Pipe()
	ok(err)
	defer r.Close()
	parent := exec.Command(os.Args[0], "-test.run", t.Name())
	parent.Env, parent.Stdout = append(os.Environ(), "LATCHKEY_BE_PARENT=1"), w
	p, err := child.Start(parent)
	ok(err)
	ok(w.Close())
	_, err = bufio.NewReader(r).ReadString('\n')
	ok(err)

	p.Kill()
	ok(r.SetReadDeadline(time.Now().Add(30 * time.Second)))
	if _, err := io.ReadAll(r); err != nil {
		t.Errorf("the child outlived its parent: %v", err)
	}
}
