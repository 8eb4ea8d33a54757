package turn

import (
	"container/heap"
	"math"
	"time"
)

// Never is later than any time.
const Never = time.Duration(math.MaxInt64)

// A timer is a Hold's or a ticket's place in the heap, from 1, or 0 if it has none.
type timer int32

type alarm struct {
	at     time.Duration
	hold   *Hold
	ticket *ticket
}

func (a alarm) timer() *timer {
	if a.hold != nil {
		return &a.hold.timer
	}
	return &a.ticket.timer
}

type alarms []alarm

func (s *alarms) Len() int           { return len(*s) }
func (s *alarms) Less(i, j int) bool { return (*s)[i].at < (*s)[j].at }
func (s *alarms) Swap(i, j int) {
	h := *s
	h[i], h[j] = h[j], h[i]
	*h[i].timer(), *h[j].timer() = timer(i+1), timer(j+1)
}

// Only heap.Fix is used, since Push and Pop would box each alarm.
func (*alarms) Push(any) {}
func (*alarms) Pop() any { return nil }

// set replaces the alarm of a's owner. Never removes it.
func (s *alarms) set(a alarm) {
	m := a.timer()
	i, last := int(*m)-1, len(*s)-1
	switch {
	case a.at == Never && i < 0:
		return
	case a.at == Never:
		s.Swap(i, last)
		(*s)[last], *s, *m = alarm{}, (*s)[:last], 0
	case i < 0:
		*s, i, *m = append(*s, a), last+1, timer(last+2)
	default:
		(*s)[i] = a
	}
	if i < len(*s) {
		heap.Fix(s, i)
	}
}
