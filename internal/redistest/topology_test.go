package redistest_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/redistest"
)

// wantValue fails unless s is a primary that has k = v.
func wantValue(t *testing.T, s *redistest.Server) {
	t.Helper()
	c := s.Client(t)
	if got, err := c.Get(t.Context(), "k").Result(); got != "v" {
		t.Fatalf("GET k on %s = %q, %v; want v", s.Addr, got, err)
	}
	if info := c.Info(t.Context(), "replication").Val(); !strings.Contains(info, "role:master") {
		t.Fatalf("%s is not a primary:\n%s", s.Addr, info)
	}
}

func setReplicated(t *testing.T, primary *redistest.Server) {
	t.Helper()
	c := primary.Client(t)
	ok(t, c.Set(t.Context(), "k", "v", 0).Err())
	ok(t, c.Wait(t.Context(), 1, 2*time.Second).Err())
}

func TestTLSServerIsTrustedByItsConfig(t *testing.T) {
	t.Parallel()
	s, config := redistest.StartTLS(t)
	c := redis.NewClient(&redis.Options{Addr: s.Addr, TLSConfig: config})
	defer c.Close()
	ok(t, c.Set(t.Context(), "k", "v", 0).Err())
	wantValue(t, s)
}

func TestSentinelReplacesItsPrimary(t *testing.T) {
	t.Parallel()
	s := redistest.StartSentinel(t, 1)
	first := s.Primary()
	setReplicated(t, first)

	second := s.Failover()
	if second == first {
		t.Fatal("Failover kept the primary")
	}
	wantValue(t, second)
	s.Rejoin(first)

	second.Kill()
	if s.Primary() != first {
		t.Fatal("the replica was not promoted")
	}
	wantValue(t, first)
	ok(t, s.Client(t).Set(t.Context(), "k", "w", 0).Err())
}

func TestSlotMovesInSteps(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, 3, 0)
	ok(t, c.Client(t).Set(t.Context(), "k", "v", 0).Err())

	m := c.BeginMigration("k", nil)
	wantValue(t, m.From)
	m.MoveKeys()
	if _, ask := redis.IsAskError(m.From.Client(t).Get(t.Context(), "k").Err()); !ask {
		t.Error("no ASK for a key that has moved")
	}
	m.Finish()
	if c.Owner("k") != m.To {
		t.Error("the slot did not change owner")
	}
	wantValue(t, m.To)
}

func TestClusterReplacesAPrimary(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, 3, 1)
	first := c.Owner("k")
	setReplicated(t, first)

	second := c.Failover("k")
	if second == first {
		t.Fatal("Failover kept the primary")
	}
	wantValue(t, second)

	second.Kill()
	if c.Owner("k") != first {
		t.Fatal("the replica was not promoted")
	}
	wantValue(t, first)
	second.Restart()
	second.AwaitSync(first)
}
