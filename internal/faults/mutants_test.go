package faults_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/latchkey/latchkey/internal/faults"
	"github.com/latchkey/latchkey/internal/redistest"
)

func TestSuiteCatchesABrokenScript(t *testing.T) {
	redistest.Start(t).Kill() // without a server, skip before building
	for name, mutant := range map[string]struct {
		script, old, new string
		want             error
	}{
		"release takes any token": {
			// Whichever ticket is in the slot now passes for the caller's.
			"queue.lua", "sub(t, AT.TOKEN + 1, AT.TOKEN + 36) == token", "(verb == 'x' or sub(t, AT.TOKEN + 1, AT.TOKEN + 36) == token)",
			faults.ErrTwoHolders,
		},
		"Commit does not check": {"commit.lua", "if not held then", "if false then", faults.ErrStaleWrite},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRun(t, single, buildWorker(t, "-overlay", overlay(t, mutant.script, mutant.old, mutant.new)))
			var found error
			for range 20 {
				// These make a release or a write arrive late.
				for _, late := range []clientFault{pauseWorker, stallRequests, stallWrites} {
					r.must(r.inject(fault{}, &late))
				}
				if found = faults.Check(r.history(), nil); errors.Is(found, mutant.want) {
					t.Logf("caught after %d faults: %v", r.faults, mutant.want)
					return
				}
				for _, w := range r.workers {
					r.spawn(w)
				}
				r.must(r.command(faults.Mark))
			}
			t.Errorf("after %d faults Check = %v, want %v", r.faults, found, mutant.want)
		})
	}
}

// overlay returns a file for go build -overlay that changes one place in a script.
func overlay(t *testing.T, script, old, replacement string) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	original, err := filepath.Abs(filepath.Join("../../guard/internal/store", script))
	must(err)
	source, err := os.ReadFile(original)
	must(err)
	if n := strings.Count(string(source), old); n != 1 {
		t.Fatalf("%s has %q %d times, want once: update the mutant", script, old, n)
	}

	dir := t.TempDir()
	mutated, index := filepath.Join(dir, script), filepath.Join(dir, "overlay.json")
	must(os.WriteFile(mutated, []byte(strings.Replace(string(source), old, replacement, 1)), 0o600))
	text, err := json.Marshal(map[string]map[string]string{"Replace": {original: mutated}})
	must(err)
	must(os.WriteFile(index, text, 0o600))
	return index
}
