package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard/internal/proto"
	"github.com/latchkey/latchkey/guard/internal/transport"
)

const (
	// maxChecks bounds locks times commands, since each scripted command checks every lock.
	maxChecks = 20_000
	// commitRetry is how long a commit that certainly wrote nothing is tried again.
	commitRetry = time.Second
)

// A commit is a caller's commands, and the tickets that they depend on.
//
// Each command is wrapped in a script that checks the tickets first, and
// several go in one MULTI: one round trip, and go-redis reads the replies into
// the caller's own commands. What Lua cannot run faithfully goes through
// WATCH instead, in three.
type commit struct {
	claims     []proto.Claim
	writes     []write
	view       transport.View
	scriptable bool
	scripted   bool // in the present attempt
}

// checked is a command that is sent as the script around it.
type checked struct {
	transport.Once
	args []any
}

func (c *checked) Args() []any { return c.args }

// Commit runs cmds as one transaction, at most once, if the server has every
// claim. Its error is the first command's, or says why none is known to have run.
func (s *Store) Commit(ctx context.Context, claims []proto.Claim, cmds []redis.Cmder) error {
	c, err := s.plan(claims, cmds)
	if err != nil {
		return failAll(cmds, err)
	}
	key := c.claims[0].Key
	n, err := s.net.Resolve(key)
	if err != nil {
		return failAll(cmds, proto.Unavailable(err))
	}
	for start, load, asking := time.Now(), false, false; ; {
		if load || !n.View().Known() {
			if err := n.Probe(); err != nil {
				err, _ = transport.Explain(err)
				return failAll(cmds, proto.Unavailable(err))
			}
		}
		from := n.Client()
		sent, unacked := c.try(ctx, n, load, asking)
		if sent == nil || errors.Is(sent, redis.TxFailedErr) {
			c.vouch()
		}
		explained, rejected := error(nil), false
		if sent != nil {
			explained, rejected = transport.Explain(sent)
		}
		to, ask := s.net.Redirect(from, key, sent)
		switch {
		case sent == nil && unacked != nil:
			return fmt.Errorf("%w: %v", proto.ErrOutcomeUnknown, unacked) //nolint:errorlint // it must not look safe to retry
		case sent == nil:
			return firstErr(cmds)
		case errors.Is(sent, proto.ErrLost):
			return failAll(cmds, sent)
		case redis.HasErrorPrefix(sent, "NOSCRIPT") && !load:
			load = true
		case (to != nil || errors.Is(sent, redis.TxFailedErr) || redis.IsTryAgainError(sent)) && time.Since(start) < commitRetry:
			if to != nil {
				n, asking = to, ask
			} else {
				time.Sleep(time.Millisecond)
			}
		case to != nil:
			return failAll(cmds, proto.Unavailable(transport.ErrMoving))
		case redis.IsExecAbortError(sent), strings.Contains(sent.Error(), "redis: can't marshal"):
			return firstErr(cmds)
		case rejected || errors.Is(sent, redis.TxFailedErr) || errors.As(sent, new(unsent)):
			return failAll(cmds, proto.Unavailable(explained))
		default:
			return failAll(cmds, fmt.Errorf("%w: %v", proto.ErrOutcomeUnknown, explained)) //nolint:errorlint // as above
		}
	}
}

func (s *Store) plan(claims []proto.Claim, cmds []redis.Cmder) (*commit, error) {
	table, err := s.commandTable()
	if err != nil {
		return nil, err
	}
	c := &commit{claims: claims, writes: make([]write, len(cmds)), scriptable: len(cmds) > 0 && len(claims)*len(cmds) <= maxChecks}
	slot, first := -1, ""
	for i, cmd := range cmds {
		w := table.describe(cmd)
		c.writes[i], c.scriptable = w, c.scriptable && w.scriptable
		for _, key := range w.keys {
			// Claims are in key order.
			_, own := slices.BinarySearchFunc(claims, key, func(c proto.Claim, key string) int { return strings.Compare(c.Key, key) })
			if own && !w.readOnly {
				return nil, fmt.Errorf("%w: %s would overwrite the lock %q itself; keep data under another key (see WithPrefix)", proto.ErrInvalidKey, strings.ToUpper(cmd.Name()), key)
			}
			if !s.net.IsCluster() {
				continue
			}
			if slot < 0 {
				slot, first = transport.Slot(key), key
			} else if transport.Slot(key) != slot {
				return nil, untagged(first, key)
			}
		}
	}
	if s.net.IsCluster() {
		if slot < 0 {
			slot = transport.Slot(claims[0].Key)
		}
		c.claims = slices.DeleteFunc(slices.Clone(claims), func(c proto.Claim) bool { return transport.Slot(c.Key) != slot })
		if len(c.claims) == 0 {
			return nil, untagged(claims[0].Key, first)
		}
	}
	return c, nil
}

// vouch records that this user may run the commands that MULTI has accepted.
// Until then they go through MULTI itself, which runs none if the ACL denies one.
func (c *commit) vouch() {
	for _, w := range c.writes {
		if err := w.Err(); w.spec != nil && (err == nil || errors.Is(err, redis.Nil) || errors.Is(err, redis.TxFailedErr)) {
			w.spec.allowed.Store(true)
		}
	}
}

func untagged(a, b string) error {
	return fmt.Errorf("%w: %q and %q are in different cluster slots; give the lock and its data one hash tag, as in product::{42} and stock:{42}", proto.ErrInvalidKey, a, b)
}

// unsent is a failure from before the transaction was sent.
type unsent struct{ error }

func (u unsent) Unwrap() error { return u.error }

// try makes one attempt. failed is nil if the commands ran, whatever each of
// them replied.
func (c *commit) try(ctx context.Context, n *transport.Node, load, asking bool) (failed, unacked error) {
	c.view = n.View()
	c.scripted = c.scriptable && (len(c.writes) == 1 || !slices.ContainsFunc(c.writes, func(w write) bool { return !w.spec.allowed.Load() }))
	cmds := make([]redis.Cmder, len(c.writes), len(c.writes)+1)
	for i, w := range c.writes {
		if cmds[i] = (transport.Once{Cmder: w.Cmder}); c.scripted {
			cmds[i] = &checked{transport.Once{Cmder: w.Cmder}, c.wrap(load && i == 0, w.keys, w.Args())}
		}
		w.SetErr(nil)
	}
	var (
		wait  redis.Cmder
		acked = func() error { return nil }
	)
	if replicas := c.view.Replicas; replicas > 0 && len(cmds) > 0 {
		wait, acked = n.Wait(ctx, replicas)
	}

	switch {
	case c.scripted && !asking && len(cmds) == 1:
		if wait != nil {
			cmds = append(cmds, wait)
		}
		transport.Exec(ctx, n.Client(), cmds)
		failed = c.outcome()
	case c.scripted && !asking && wait == nil:
		transport.Flush(ctx, n.Client().TxPipeline(), cmds)
		failed = c.outcome()
	default:
		// WATCH, ASKING and WAIT each speak for one connection.
		failed = n.Client().Watch(ctx, func(tx *redis.Tx) error {
			if err := c.prepare(ctx, tx, load, asking); err != nil || len(cmds) == 0 {
				return err
			}
			transport.Flush(ctx, tx.TxPipeline(), cmds)
			err := c.outcome()
			if err == nil && wait != nil {
				_ = tx.Process(ctx, wait)
			}
			return err
		})
	}
	if failed != nil {
		return failed, nil
	}
	return nil, acked()
}

// prepare readies a connection for the transaction.
func (c *commit) prepare(ctx context.Context, tx *redis.Tx, load, asking bool) error {
	var steps []func() error
	if !c.scripted {
		keys := make([]string, len(c.claims))
		for i, claim := range c.claims {
			keys[i] = claim.Key
		}
		steps = append(steps,
			func() error { return tx.Watch(ctx, keys...).Err() },
			func() error { return tx.Process(ctx, redis.NewCmd(ctx, c.wrap(load, nil, nil)...)) })
	}
	for _, step := range append(steps, func() error { return nil }) {
		var err error
		if asking {
			err = tx.Process(ctx, redis.NewCmd(ctx, "asking"))
		}
		if err == nil {
			err = step()
		}
		if isLost(err) {
			return c.lost(err)
		} else if err != nil {
			return unsent{err}
		}
	}
	return nil
}

// wrap returns the script call that checks the claims and then runs a command.
func (c *commit) wrap(load bool, keys []string, command []any) []any {
	args := make([]any, 0, 5+2*len(c.claims)+len(keys)+len(command))
	args = append(args, nil, nil, len(c.claims)+len(keys))
	c.view.Commit.Put(args, load)
	for _, claim := range c.claims {
		args = append(args, claim.Key)
	}
	for _, key := range keys {
		args = append(args, key)
	}
	args = append(args, len(c.claims), c.scripted && len(c.writes) > 1)
	for _, claim := range c.claims {
		ticket := secret(strconv.AppendInt(appendToken(make([]byte, 0, 48), claim.Token), int64(claim.Slot), 10))
		args = append(args, &ticket)
	}
	return append(args, command...)
}

func isLost(err error) bool { return err != nil && redis.HasErrorPrefix(err, "LATCHKEYLOST") }

// lost names the claim whose number ends the script's error.
func (c *commit) lost(err error) error {
	_, rest, _ := strings.Cut(err.Error(), "LATCHKEYLOST ")
	number, _, _ := strings.Cut(rest, " ")
	i, _ := strconv.Atoi(number)
	return proto.StaleClaimError{Key: c.claims[min(max(i, 1), len(c.claims))-1].Key}
}

// outcome reads from the commands' errors whether the transaction ran.
func (c *commit) outcome() error {
	var refusal error
	refused := 0
	for _, w := range c.writes {
		err := w.Err()
		var reply redis.Error
		switch {
		case err == nil || errors.Is(err, redis.Nil):
		case c.scripted && isLost(err):
			return c.lost(err)
		case !errors.As(err, &reply) || errors.Is(err, redis.TxFailedErr):
			return err
		case redis.IsExecAbortError(err):
			refusal, refused = cmp.Or(refusal, err), refused+1
		default:
			// A script of the caller's own may write and then fail with any error.
			_, ask := redis.IsAskError(err)
			if _, rejected := transport.Explain(err); (rejected || ask) && c.scripted {
				refusal, refused = cmp.Or(refusal, err), refused+1
			}
		}
	}
	if refused < len(c.writes) {
		return nil
	}
	return refusal
}

func firstErr(cmds []redis.Cmder) error {
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil {
			return err
		}
	}
	return nil
}

func failAll(cmds []redis.Cmder, err error) error {
	for _, cmd := range cmds {
		cmd.SetErr(err)
	}
	return err
}
