package redistest_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/redistest"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRestartKeepsPortAndArgumentsButNoData(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "--maxmemory-policy", "allkeys-lru")
	c := s.Client(t)
	ok(t, c.Set(t.Context(), "k", "v", 0).Err())
	ok(t, c.Save(t.Context()).Err())
	s.Restart()
	if n, err := c.DBSize(t.Context()).Result(); n != 0 || err != nil {
		t.Errorf("DBSIZE = %d, %v; want 0", n, err)
	}
	if got := c.ConfigGet(t.Context(), "maxmemory-policy").Val()["maxmemory-policy"]; got != "allkeys-lru" {
		t.Errorf("policy = %q, want allkeys-lru", got)
	}
}

func TestPausedServerAnswersOnlyAfterResume(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	c := redis.NewClient(&redis.Options{Addr: s.Addr, ReadTimeout: 100 * time.Millisecond, MaxRetries: -1})
	defer c.Close()
	s.Pause()
	if c.Ping(t.Context()).Err() == nil {
		t.Error("a paused server answered")
	}
	s.Resume()
	ok(t, s.Client(t).Ping(t.Context()).Err())
}

func TestNewReplicasAcknowledgeWrites(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	redistest.StartReplica(t, primary)
	redistest.StartReplica(t, primary)
	c := primary.Client(t)
	ok(t, c.Set(t.Context(), "k", "v", 0).Err())
	if n, err := c.Wait(t.Context(), 2, 2*time.Second).Result(); n != 2 {
		t.Errorf("WAIT = %d, %v; want 2", n, err)
	}
}
