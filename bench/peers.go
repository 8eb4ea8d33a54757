package main

import (
	"time"

	"github.com/redis/go-redis/v9"
)

// The ways to run go-redis's AutoPipeline.
var (
	ordered    = redis.DefaultBlockingAutoPipelineOptions()
	fullDuplex = &redis.AutoPipelineOptions{FullDuplex: true}
	two        = &redis.AutoPipelineOptions{Unordered: true, MaxConcurrentBatches: 2}
	eight      = &redis.AutoPipelineOptions{Unordered: true, MaxConcurrentBatches: 8}
)

// contendedPeers adds the peers, with their candidate settings for one key among many callers.
//
// The less often its waiters retry, the faster a polling lock goes, until one caller
// keeps the key to itself for the whole run. The candidates stop at 250 ms, the longest
// delay in any peer's defaults. The report shows what share of the callers was served.
func contendedPeers(others ...contender) []contender {
	plain := []polling{{retry: 50 * ms}, {retry: 250 * ms}}
	return append(others,
		peer("redsync", polling.redsync, plain...),
		peer("redislock", polling.redislock, plain...),
		peer("redislock/auto", polling.redislock,
			polling{retry: 50 * ms, auto: fullDuplex}, polling{retry: 250 * ms, auto: fullDuplex}, polling{retry: 250 * ms, auto: ordered}),
		// Tracking gives rueidislock its shortest waits and polling its highest rate, so both compete.
		peer("rueidislock", tracking.rueidislock, tracking{noLoop: true}, tracking{}),
		peer("rueidislock/poll", tracking.rueidislock, tracking{poll: 50 * ms}, tracking{poll: 250 * ms}),
	)
}

// parallelPeers adds the peers for many callers on their own keys, where connections and batching decide.
func parallelPeers(others ...contender) []contender {
	const flush = 20 * time.Microsecond // what rueidis recommends under load
	pools := []polling{{pool: 64}, {pool: 256}}
	return append(others,
		peer("redsync", polling.redsync, pools...),
		peer("redislock", polling.redislock, pools...),
		peer("redislock/auto", polling.redislock, polling{auto: ordered}, polling{auto: fullDuplex}, polling{auto: two}, polling{auto: eight}),
		peer("rueidislock", tracking.rueidislock,
			tracking{poll: never}, tracking{poll: never, flushDelay: flush}, tracking{noLoop: true, flushDelay: flush}),
	)
}

// lonePeers adds the peers for one caller, who has nothing to batch.
func lonePeers(others ...contender) []contender {
	return append(others,
		peer("redsync", polling.redsync, polling{}),
		peer("redislock", polling.redislock, polling{}),
		peer("redislock/auto", polling.redislock, polling{auto: ordered}, polling{auto: fullDuplex}),
		peer("rueidislock", tracking.rueidislock, tracking{poll: never}, tracking{noLoop: true}),
	)
}

func peer[S polling | tracking](name string, open func(S) setting, candidates ...S) contender {
	c := contender{name: name, peer: true}
	for _, candidate := range candidates {
		c.settings = append(c.settings, open(candidate))
	}
	return c
}
