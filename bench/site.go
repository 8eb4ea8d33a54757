package main

import (
	"context"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/latchkey/latchkey/internal/redistest"
)

// A site is the servers on which one row runs.
type site struct {
	// stores has one element, or for a quorum one for each server.
	stores []redis.UniversalOptions
	// primaries are direct connections, for statistics.
	primaries []*redis.Client
}

// A topology starts a site.
type topology func(redistest.TB) *site

func single(t redistest.TB) *site { return independent(t, 1) }
func quorum(t redistest.TB) *site { return independent(t, 3) }

func independent(t redistest.TB, servers int) *site {
	s := new(site)
	for range servers {
		server := redistest.Start(t)
		s.stores = append(s.stores, redis.UniversalOptions{Addrs: []string{server.Addr}})
		s.primaries = append(s.primaries, server.Client(t))
	}
	return s
}

// distant is one server behind a relay that adds roundTrip.
func distant(roundTrip time.Duration) topology {
	return func(t redistest.TB) *site {
		s := single(t)
		s.stores[0].Addrs[0] = startRelay(t, s.stores[0].Addrs[0], roundTrip)
		return s
	}
}

func cluster(t redistest.TB) *site {
	nodes := redistest.StartCluster(t, 3, 0).Nodes
	s := &site{stores: []redis.UniversalOptions{{Addrs: redistest.Addrs(nodes)}}}
	for _, node := range nodes {
		s.primaries = append(s.primaries, node.Client(t))
	}
	return s
}

func sentinel(t redistest.TB) *site {
	group := redistest.StartSentinel(t, 1)
	return &site{
		stores:    []redis.UniversalOptions{{Addrs: redistest.Addrs(group.Sentinels), MasterName: redistest.MasterName}},
		primaries: []*redis.Client{group.Primary().Client(t)},
	}
}

// rueidisOption points option at the site.
func (s *site) rueidisOption(option rueidis.ClientOption) rueidis.ClientOption {
	option.InitAddress, option.Sentinel.MasterSet = s.stores[0].Addrs, s.stores[0].MasterName
	return option
}

// usageDuring gives what the servers and this process use while fn runs, and the
// connections that are open when it ends.
func (s *site) usageDuring(ctx context.Context, fn func()) (sample, error) {
	before, err := s.usage(ctx)
	if err != nil {
		return nil, err
	}
	fn()
	used, err := s.usage(ctx)
	if err != nil {
		return nil, err
	}
	for _, m := range cycleCosts {
		used[m] -= before[m]
	}
	return used, nil
}

// infoFields say which metric each field of INFO adds to, and in what unit.
var infoFields = []struct {
	section, name string
	metric        metric
	unit          float64
}{
	{"CPU", "used_cpu_user", redisCPU, 1e6},
	{"CPU", "used_cpu_sys", redisCPU, 1e6},
	{"Stats", "total_commands_processed", commands, 1},
	{"Stats", "total_reads_processed", roundTrips, 1}, // a pipeline arrives in one read
	{"Clients", "connected_clients", connections, 1},
}

func (s *site) usage(ctx context.Context) (sample, error) {
	var cpu syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &cpu); err != nil {
		return nil, err
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	used := sample{goCPU: float64(cpu.Utime.Nano()+cpu.Stime.Nano()) / 1e3, allocations: float64(memory.Mallocs)}
	for _, primary := range s.primaries {
		info, err := primary.InfoMap(ctx).Result()
		if err != nil {
			return nil, err
		}
		for _, field := range infoFields {
			v, err := strconv.ParseFloat(info[field.section][field.name], 64)
			if err != nil {
				return nil, err
			}
			used[field.metric] += v * field.unit
		}
	}
	return used, nil
}
