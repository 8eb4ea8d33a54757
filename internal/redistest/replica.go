package redistest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// StartReplica starts a replica of primary and returns once WAIT counts it.
func StartReplica(t TB, primary *Server, args ...string) *Server {
	t.Helper()
	s := Start(t, append([]string{"--replicaof", host, primary.port}, args...)...)
	s.AwaitSync(primary)
	return s
}

// AwaitSync returns once s is a replica of primary that WAIT counts.
func (s *Server) AwaitSync(primary *Server) {
	s.t.Helper()
	ctx := context.Background()
	await(s.t, s.Addr+" to replicate "+primary.Addr, func() error {
		return errors.Join(
			contains(primary.admin.Info(ctx, "replication"), "port="+s.port+",state=online"),
			contains(s.admin.Info(ctx, "replication"), "master_link_status:up"),
		)
	})
	await(s.t, "WAIT on "+primary.Addr, func() error {
		n, err := primary.admin.Wait(ctx, 1, time.Second).Result()
		if err == nil && n == 0 {
			return errors.New("no replica answered")
		}
		return err
	})
}

func contains(reply interface{ Result() (string, error) }, want string) error {
	text, err := reply.Result()
	if err == nil && !strings.Contains(text, want) {
		return fmt.Errorf("no %q in:\n%s", want, text)
	}
	return err
}
