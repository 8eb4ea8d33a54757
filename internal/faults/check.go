package faults

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// The violations that Check reports.
var (
	ErrTwoHolders = errors.New("conflicting leases were live together")
	ErrFenceOrder = errors.New("a fence did not rise")
	ErrStaleWrite = errors.New("a register's history is not linearizable")
)

// Check returns the first violation of each kind on each key. During each of
// the wipes, every register was emptied.
func Check(calls []Call, wipes []Span) error {
	var holders, accesses [Keys][]*Call
	for i := range calls {
		c := &calls[i]
		if c.Outcome != Untouched {
			accesses[c.Key] = append(accesses[c.Key], c)
		}
		for _, key := range []int32{c.Key, c.Also} {
			if key != NoKey && c.Live.To != 0 {
				holders[key] = append(holders[key], c)
			}
		}
	}
	var violations []error
	for key := range int32(Keys) {
		slices.SortFunc(holders[key], func(a, b *Call) int { return cmp.Compare(a.Live.From, b.Live.From) })
		err := errors.Join(exclusion(holders[key]), fenceOrder(key, holders[key]), linearizable(accesses[key], wipes))
		if err != nil {
			violations = append(violations, fmt.Errorf("%s: %w", LockKey(key), err))
		}
	}
	return errors.Join(violations...)
}

// exclusion takes one key's holders in order of entry.
func exclusion(holders []*Call) error {
	var live []*Call
	for _, c := range holders {
		live = slices.DeleteFunc(live, func(other *Call) bool { return other.Live.To <= c.Live.From })
		if len(live) > 0 && (live[0].Limit != c.Limit || c.Limit > 0 && len(live) >= int(c.Limit)) {
			return fmt.Errorf("%w:%s", ErrTwoHolders, list(append(live, c)...))
		}
		live = append(live, c)
	}
	return nil
}

// fenceOrder takes one key's holders in order of entry.
func fenceOrder(key int32, holders []*Call) error {
	var highest *Call
	for _, c := range holders {
		if c.Key != key { // a DoAll knows only its first key's fence
			continue
		}
		if c.Limit == 1 && highest != nil && c.Fence <= highest.Fence {
			return fmt.Errorf("%w:%s", ErrFenceOrder, list(highest, c))
		}
		if highest == nil || c.Fence > highest.Fence {
			highest = c
		}
	}
	return nil
}

func list(calls ...*Call) []byte {
	var text []byte
	for _, c := range calls {
		text = fmt.Appendf(text, "\n\t%+v", *c)
	}
	return text
}
