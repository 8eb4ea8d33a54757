package transport

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

const (
	probeEvery = time.Second // while there is traffic for INFO to ride on
	// A primary that loses a replica may be the one being replaced, so the
	// replica stays required for long enough for Sentinel to say so.
	replicaGrace = 5 * time.Second
	maxLag       = 2 // seconds; a healthy replica reports every second
)

// An info is a reply to INFO. Fields that it lacks are empty.
type info map[string]string

func parseInfo(text string) info {
	in := make(info, 256)
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			in[name] = value
		}
	}
	return in
}

func (in info) int(name string) int {
	n, _ := strconv.Atoi(in[name])
	return n
}

// replicas counts those that are in step.
func (in info) replicas() (n int) {
	for i := range in.int("connected_slaves") {
		replica := in["slave"+strconv.Itoa(i)]
		_, lag, _ := strings.Cut(replica, "lag=")
		lag, _, _ = strings.Cut(lag, ",")
		if seconds, _ := strconv.Atoi(lag); strings.Contains(replica, "state=online") && seconds <= maxLag {
			n++
		}
	}
	return n
}

// promotedFrom reports whether in was a replica of old.
func (in info) promotedFrom(old info) bool {
	return in["master_replid2"] != "" && in["master_replid2"] == old["master_replid"]
}

// A server is what is known about whatever answers at one address. It decides
// whether that is fit to grant locks. It does no I/O.
type server struct {
	info     info // nil before the first contact
	probed   time.Time
	heard    time.Time // when the last answered request was sent
	replicas int       // that must acknowledge
	shortAt  time.Time // since when there have been fewer
	emptyAt  time.Time // when it may have lost its data, at the latest
}

// observe takes a fresh INFO.
func (s *server) observe(in info, now time.Time, cluster bool) {
	old, have := s.info, in.replicas()
	replaced := old["run_id"] != "" && in["run_id"] != "" && old["run_id"] != in["run_id"]
	promoted := in.promotedFrom(old) && in["master_replid"] != old["master_replid"]
	if replaced {
		uptime := time.Duration(in.int("uptime_in_seconds")) * time.Second // up to 1 s too much
		related := promoted || old.promotedFrom(in) || in["master_replid"] == old["master_replid"]
		young := uptime < now.Sub(s.heard)+time.Second
		switch {
		case related && (!young || in["tcp_port"] != old["tcp_port"]): // a failover
		case young:
			s.emptyAt = now.Add(-max(uptime-time.Second, 0))
		default:
			s.emptyAt = now
		}
	}
	if old == nil || replaced || promoted {
		s.replicas = 0
		// It has had a replica, which may have left a moment ago to take over.
		// A cluster hands over without such a gap.
		if !promoted && !cluster && in["role"] == "master" && in["repl_backlog_active"] == "1" &&
			in.int("sync_full")+in.int("sync_partial_ok") > 0 {
			s.replicas = 1
		}
		s.shortAt = time.Time{}
	}
	if have < s.replicas && s.shortAt.IsZero() {
		s.shortAt = now
	}
	if have >= s.replicas || now.Sub(s.shortAt) >= replicaGrace {
		s.replicas, s.shortAt = have, time.Time{}
	}
	s.info, s.probed, s.heard = in, now, now
}

// evicts returns an error if the server may drop a live lock to free memory.
func (s *server) evicts() error {
	limit, policy := s.info["maxmemory"], s.info["maxmemory_policy"]
	if limit == "" || limit == "0" || policy == "" || policy == "noeviction" {
		return nil
	}
	return unfit(fmt.Errorf("the server may evict locks: maxmemory-policy is %s", policy),
		"set it to noeviction, or accept the risk with guard.AllowEviction")
}

// recovering returns an error while leases that the server forgot may be live.
func (s *server) recovering(now time.Time, longest time.Duration) error {
	if s.emptyAt.IsZero() || now.Sub(s.emptyAt) >= longest {
		return nil
	}
	return fmt.Errorf("the server has restarted and may have forgotten its locks: none is granted for another %v, until earlier leases have run out",
		(longest - now.Sub(s.emptyAt)).Round(time.Millisecond))
}

var errReplaced = errors.New("the server was replaced during the request")

// unacknowledged turns the reply to WAIT into an error, or nil.
func unacknowledged(got int64, want int, err error) error {
	switch {
	case Denied(err):
		return &proto.UnfitError{Err: errors.New("the server has replicas but refuses WAIT (allow it, or accept the risk with guard.WithReplicas(0))")}
	case err != nil:
		return err
	case got < int64(want):
		return fmt.Errorf("%d of %d replicas acknowledged the write (see guard.WithReplicas)", got, want)
	}
	return nil
}
