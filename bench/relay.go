package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/latchkey/latchkey/internal/redistest"
	"github.com/latchkey/latchkey/internal/redistest/child"
	"github.com/latchkey/latchkey/internal/relay"
)

// relayVariable makes this program a relay. Its value is the target and the delay in nanoseconds.
const relayVariable = "LATCHKEY_BENCH_RELAY"

// startRelay returns the address of a relay that adds roundTrip. The relay is a process
// of its own, or it would queue behind the callers' goroutines and count as their CPU.
func startRelay(t redistest.TB, target string, roundTrip time.Duration) string {
	must := func(err error) {
		if err != nil {
			t.Fatalf("starting the relay: %v", err)
		}
	}
	self, err := os.Executable()
	must(err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %d", relayVariable, target, roundTrip))
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	must(err)
	process, err := child.Start(cmd)
	must(err)
	t.Cleanup(process.Kill)
	var addr string
	_, err = fmt.Fscanln(out, &addr)
	must(err)
	return addr
}

// serveRelayIfAsked does not return in a process that startRelay started.
func serveRelayIfAsked() {
	request, asked := os.LookupEnv(relayVariable)
	if !asked {
		return
	}
	var (
		target    string
		roundTrip time.Duration
	)
	if _, err := fmt.Sscan(request, &target, &roundTrip); err != nil {
		log.Fatalf("$%s: %v", relayVariable, err)
	}
	r := relay.Start(new(cleanups), target)
	r.Delay(relay.Replies, roundTrip) // one wake-up for each round trip overshoots less than two
	fmt.Println(r.Addr)
	select {}
}
