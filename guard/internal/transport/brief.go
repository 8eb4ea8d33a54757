package transport

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

const briefTimeout = 25 * time.Millisecond

// BriefBound is about the longest that a caller spends sending its own request.
const BriefBound = 4 * briefTimeout

// A link is a client and the context to use it with.
type link struct {
	client redis.UniversalClient
	ctx    context.Context
}

// briefLink is for a caller that sends its own request. go-redis cannot be
// interrupted, so this link soon gives up by itself, and workers take over.
type briefLink struct {
	link
	made   time.Time
	cancel context.CancelFunc
}

// brief returns the node's briefLink. One caller at a time may use it. It is
// made again as it ages, which also picks up hooks added to the client.
func (n *Node) brief() link {
	b := &n.briefLink
	if now := time.Now(); now.Sub(b.made) > briefTimeout {
		if b.cancel != nil {
			b.cancel()
		}
		b.made, b.client = now, n.Client().(*redis.Client).WithTimeout(briefTimeout) //nolint:forcetypeassert // lend has checked
		b.ctx, b.cancel = context.WithTimeout(n.net.ctx, 2*briefTimeout)
	}
	return b.link
}

// lend is Batcher.Lend, where the caller is idle and the client can be made brief.
func (n *Node) lend(ops []proto.Op, idle bool) func() {
	if _, plain := n.Client().(*redis.Client); !plain || !idle || len(ops) > smallBatch {
		return nil
	}
	return n.Lend(ops)
}
