// Worker is one client process of the fault suite. It takes a faults.Config as
// its argument and commands on its standard input. Whatever must not happen
// ends it with a message and a status other than 0.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/faults"
)

type worker struct {
	faults.Config
	locker  *guard.Locker
	store   store
	history *os.File

	ran      atomic.Int64 // functions run
	stopping atomic.Bool
}

func main() {
	w := &worker{}
	check(json.Unmarshal([]byte(os.Args[1]), &w.Config))
	var err error
	w.history, err = os.OpenFile(w.History, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	check(err)
	clients := w.connect()

	var (
		callers []*caller
		running sync.WaitGroup
	)
	for _, lane := range lanes(w.Topology) {
		for range lane.callers {
			c := &caller{worker: w, lane: lane, rng: rand.New(rand.NewPCG(w.Seed, uint64(w.ID<<8+len(callers))))}
			callers = append(callers, c)
			running.Go(c.loop)
		}
	}

	var reported int64
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		switch commands.Text() {
		case faults.Mark:
			awaitGrants(callers)
		case faults.Stop:
			w.stopping.Store(true)
			running.Wait()
			check(w.locker.Shutdown(context.Background()))
			check(eventually(func() error { return leftovers(clients) }))
		}
		ran := w.ran.Load()
		fmt.Println(ran - reported)
		reported = ran
	}
}

func awaitGrants(callers []*caller) {
	mark := faults.Now()
	for _, c := range callers {
		for c.lane.hold < faults.TTL && faults.Instant(c.lastGrant.Load()) < mark {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// eventually allows for I/O that is still running into its timeout.
func eventually(try func() error) error {
	err := try()
	for deadline := time.Now().Add(10 * time.Second); err != nil && time.Now().Before(deadline); err = try() {
		time.Sleep(50 * time.Millisecond)
	}
	return err
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
