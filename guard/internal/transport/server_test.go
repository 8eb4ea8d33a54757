package transport

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/redistest"
)

func TestOnlyAServerThatMayHaveForgottenIsWaitedOut(t *testing.T) {
	const old = "run_id:a\nmaster_replid:1\ntcp_port:1\n"
	for name, c := range map[string]struct {
		info string
		idle time.Duration
		want time.Duration
	}{
		"the same":                {old, time.Second, 0},
		"restarted":               {"run_id:b\nmaster_replid:2\ntcp_port:1\nuptime_in_seconds:1", 0, 10 * time.Second},
		"restarted from a backup": {"run_id:b\nmaster_replid:2\nmaster_replid2:1\ntcp_port:1\nuptime_in_seconds:4", time.Hour, 7 * time.Second},
		"restarted long ago":      {"run_id:b\nmaster_replid:2\ntcp_port:1\nuptime_in_seconds:600", time.Hour, 0},
		"its replica":             {"run_id:b\nmaster_replid:2\nmaster_replid2:1\ntcp_port:1\nuptime_in_seconds:600", time.Second, 0},
		"a stranger":              {"run_id:b\nmaster_replid:2\ntcp_port:1\nuptime_in_seconds:600", time.Second, 10 * time.Second},
	} {
		var s server
		now := time.Now()
		s.observe(parseInfo(old), now.Add(-c.idle), now.Add(-c.idle))
		s.observe(parseInfo(c.info), now, now)
		if s.recovering(now.Add(c.want), 10*time.Second) != nil || c.want > 0 && s.recovering(now.Add(c.want-1), 10*time.Second) == nil {
			t.Errorf("%s: want a wait of %v, and it was empty %v ago", name, c.want, now.Sub(s.emptyAt))
		}
	}
}

func TestSlotAgreesWithRedis(t *testing.T) {
	client := redistest.Start(t, "--cluster-enabled", "yes").Client(t)
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		key := make([]byte, random.IntN(9))
		for i := range key {
			key[i] = "{}{}ab\x00\xff"[random.IntN(8)]
		}
		if want, err := client.ClusterKeySlot(t.Context(), string(key)).Result(); err != nil || Slot(string(key)) != int(want) {
			t.Fatalf("Slot(%q) = %d, want %d (%v)", key, Slot(string(key)), want, err)
		}
	}
}
