package guardtest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/guard/guardtest"
)

func Example() {
	testing.Benchmark(func(t *testing.B) { // in a test, t is its *testing.T
		locker := guardtest.New(t, guard.WithWait(0))
		guardtest.Busy(t, locker, "product::42")
		var err error
		for t.Loop() {
			err = guard.Run(t.Context(), "product::42", func(context.Context) error { return nil }, guard.WithLocker(locker))
		}
		fmt.Println(errors.Is(err, guard.ErrBusy))
	})
	// Output: true
}
