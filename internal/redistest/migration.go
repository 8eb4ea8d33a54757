package redistest

import "context"

// Migration is one slot on its way between two primaries. A test can stop
// between the steps for as long as it likes.
type Migration struct {
	// From and To are the slot's old and new owner.
	From, To *Server

	c    *Cluster
	slot int
}

// BeginMigration marks key's slot as moving to the primary to, or to some other
// primary if to is nil. No key has moved yet.
func (c *Cluster) BeginMigration(key string, to *Server) *Migration {
	c.t.Helper()
	m := &Migration{From: c.Owner(key), To: to, c: c, slot: c.Slot(key)}
	for _, node := range c.primaries() {
		if m.To == nil && node != m.From {
			m.To = node
		}
	}
	m.setSlot(m.To, "importing", m.From)
	m.setSlot(m.From, "migrating", m.To)
	return m
}

// MoveKeys moves the given keys, or with none every key in the slot.
func (m *Migration) MoveKeys(keys ...string) {
	m.c.t.Helper()
	ctx := context.Background()
	for _, key := range keys {
		must(m.c.t, m.From.admin.Do(ctx, "migrate", host, m.To.port, key, 0, 5000, "replace").Err())
	}
	if len(keys) > 0 {
		return
	}
	left, err := m.From.admin.ClusterGetKeysInSlot(ctx, m.slot, 1000).Result()
	must(m.c.t, err)
	if len(left) > 0 {
		m.MoveKeys(left...)
		m.MoveKeys()
	}
}

// Finish moves the keys that are left, gives the slot to its new owner and
// waits until every node knows.
func (m *Migration) Finish() {
	m.c.t.Helper()
	m.MoveKeys()
	m.setSlot(m.To, "node", m.To)
	for _, node := range m.c.primaries() {
		if node != m.To {
			m.setSlot(node, "node", m.To)
		}
	}
	m.c.Settle()
}

func (m *Migration) setSlot(on *Server, state string, peer *Server) {
	m.c.t.Helper()
	must(m.c.t, on.admin.Do(context.Background(), "cluster", "setslot", m.slot, state, m.c.ids[peer]).Err())
}

func (c *Cluster) primaries() []*Server {
	var primaries []*Server
	for _, node := range running(c.Nodes) {
		if contains(node.admin.Info(context.Background(), "replication"), "role:master") == nil {
			primaries = append(primaries, node)
		}
	}
	return primaries
}
