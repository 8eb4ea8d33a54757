package transport

import (
	"errors"
	"fmt"
	"slices"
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

// replicas returns the addresses of those that are in step. silent is for how
// long the others have not reported, at least, or 0 if none is connected.
func (in info) replicas() (addrs []string, silent time.Duration) {
	for i := range in.int("connected_slaves") {
		replica := in["slave"+strconv.Itoa(i)]
		_, lag, _ := strings.Cut(replica, "lag=")
		lag, _, _ = strings.Cut(lag, ",")
		switch seconds, _ := strconv.Atoi(lag); {
		case !strings.Contains(replica, "state=online"):
		case seconds <= maxLag:
			addr, _, _ := strings.Cut(replica, ",state=")
			addrs = append(addrs, addr)
		default:
			silent = (maxLag + 1) * time.Second
		}
	}
	return addrs, silent
}

// syncs counts the replicas that this run of the server has ever served.
func (in info) syncs() int { return in.int("sync_full") + in.int("sync_partial_ok") }

// promotedFrom reports whether in was a replica of old.
func (in info) promotedFrom(old info) bool {
	return in["master_replid2"] != "" && in["master_replid2"] == old["master_replid"]
}

// A server is what is known about whatever answers at one address. It decides
// whether that is fit to grant locks. It does no I/O.
type server struct {
	info   info // nil before the first contact
	probed time.Time
	heard  time.Time // when the last answered request was sent
	// Replicas are known by address, or another could stand in for one that
	// has been promoted.
	inStep  []string
	missing []string  // and still required
	shortAt time.Time // since when any has been
	emptyAt time.Time // when it may have lost its data, at the latest
}

// observe takes an INFO that was asked for and answered at these times.
func (s *server) observe(in info, asked, now time.Time) {
	old := s.info
	have, silent := in.replicas()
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
		s.inStep, s.missing, s.shortAt = nil, nil, time.Time{}
		// It has had more replicas, and one may have left a moment ago to take
		// over. A cluster hands over without such a gap.
		if !promoted && in["cluster_enabled"] != "1" && in["role"] == "master" && in["repl_backlog_active"] == "1" && in.syncs() > in.int("connected_slaves") {
			s.missing = []string{"unknown"}
		}
	}
	s.missing = slices.DeleteFunc(append(s.missing, s.inStep...), func(addr string) bool { return slices.Contains(have, addr) })
	if len(s.missing) == 0 {
		s.shortAt = time.Time{}
	} else if s.shortAt.IsZero() {
		s.shortAt = asked.Add(-silent)
	}
	s.info, s.inStep, s.probed, s.heard = in, have, now, asked
}

// required returns how many replicas must acknowledge a write sent now.
func (s *server) required(now time.Time) int {
	if len(s.missing) > 0 && now.Sub(s.shortAt) >= replicaGrace {
		s.missing, s.shortAt = nil, time.Time{}
	}
	return len(s.inStep) + len(s.missing)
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

// recovering returns an error while a lease of that length, which the server
// has forgotten, may be live.
func (s *server) recovering(now time.Time, lease time.Duration) error {
	if s.emptyAt.IsZero() || now.Sub(s.emptyAt) >= lease {
		return nil
	}
	return fmt.Errorf("the server has restarted and may have forgotten its locks: none is granted for another %v, until earlier leases have run out",
		(lease - now.Sub(s.emptyAt)).Round(time.Millisecond))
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
