package faults

import (
	"errors"
	"math/rand/v2"
	"testing"
)

// write is an exclusive call that is live and writes between 10*id and 10*id+5.
func write(id, saw, replaced int64, outcome Outcome) Call {
	during := Span{Instant(10 * id), Instant(10*id + 5)}
	return Call{ID: id, Also: NoKey, Limit: 1, Fence: id, Live: during, Access: during, Outcome: outcome, Saw: saw, Replaced: replaced}
}

func hold(limit int32, fence int64, from, to Instant) Call {
	return Call{Also: NoKey, Limit: limit, Fence: fence, Live: Span{from, to}}
}

func TestCheckTellsViolationsFromValidHistories(t *testing.T) {
	first := write(1, 0, 0, Written)
	for name, test := range map[string]struct {
		calls []Call
		wipes []Span
		want  error
	}{
		"holders in turn":         {calls: []Call{hold(1, 1, 1, 2), hold(1, 2, 3, 4)}},
		"holders together":        {calls: []Call{hold(1, 1, 1, 3), hold(1, 2, 2, 4)}, want: ErrTwoHolders},
		"readers together":        {calls: []Call{hold(0, 2, 1, 3), hold(0, 1, 2, 4)}},
		"writer beside a reader":  {calls: []Call{hold(0, 1, 1, 9), hold(0, 2, 2, 3), hold(1, 3, 4, 5)}, want: ErrTwoHolders},
		"semaphore full":          {calls: []Call{hold(2, 1, 1, 9), hold(2, 2, 2, 3), hold(2, 3, 4, 5)}},
		"semaphore overfull":      {calls: []Call{hold(2, 1, 1, 9), hold(2, 2, 2, 9), hold(2, 3, 4, 5)}, want: ErrTwoHolders},
		"second key taken":        {calls: []Call{hold(1, 1, 1, 3), {Key: 1, Also: 0, Limit: 1, Live: Span{2, 4}}}, want: ErrTwoHolders},
		"fence repeated":          {calls: []Call{hold(1, 1, 1, 2), hold(1, 1, 3, 4)}, want: ErrFenceOrder},
		"fence below a reader's":  {calls: []Call{hold(0, 2, 1, 2), hold(1, 1, 3, 4)}, want: ErrFenceOrder},
		"update lost":             {calls: []Call{first, write(2, 0, 1, Written)}, want: ErrStaleWrite},
		"confirmed write gone":    {calls: []Call{first, write(2, 0, 0, Written)}, want: ErrStaleWrite},
		"confirmed write wiped":   {calls: []Call{first, write(2, 0, 0, Written)}, wipes: []Span{{16, 17}}},
		"confirmed write undone":  {calls: []Call{first, write(2, 1, 0, Written)}, want: ErrStaleWrite},
		"stale read":              {calls: []Call{first, write(2, 0, 0, Read)}, want: ErrStaleWrite},
		"refused write applied":   {calls: []Call{write(1, 0, 0, Refused), write(2, 1, 1, Written)}, want: ErrStaleWrite},
		"unknown write dropped":   {calls: []Call{write(1, 0, 0, Unknown), write(2, 0, 0, Written)}},
		"unknown write applied":   {calls: []Call{write(1, 0, 0, Unknown), write(2, 1, 1, Written)}},
		"unknown write carried":   {calls: []Call{write(1, 0, 0, Unknown), write(2, 1, 0, Written)}},
		"unknown write under one": {calls: []Call{write(1, 0, 0, Unknown), write(2, 0, 1, Written)}, want: ErrStaleWrite},
		"unknown write late":      {calls: []Call{write(1, 0, 0, Unknown), write(2, 0, 0, Written), write(3, 1, 1, Written)}, want: ErrStaleWrite},
	} {
		if err := Check(test.calls, test.wipes); !errors.Is(err, test.want) {
			t.Errorf("%s: Check = %v, want %v", name, err, test.want)
		}
	}
}

func TestCuttingALongHistoryHidesNoLostUpdate(t *testing.T) {
	calls := make([]Call, 1200)
	for i := range calls {
		calls[i] = write(int64(i+1), int64(i), int64(i), Written)
	}
	if err := Check(calls, nil); err != nil {
		t.Fatal(err)
	}
	rng := rand.New(rand.NewPCG(1, 1))
	for _, i := range append(rng.Perm(len(calls))[:10], 498, 499, 500, 501, len(calls)-1) {
		valid := calls[i]
		calls[i].Saw--
		calls[i].Replaced--
		if err := Check(calls, nil); !errors.Is(err, ErrStaleWrite) {
			t.Errorf("with update %d lost, Check = %v", i, err)
		}
		calls[i] = valid
	}
}
