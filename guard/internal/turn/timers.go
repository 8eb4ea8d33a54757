package turn

import (
	"container/heap"
	"math"
	"time"
)

// Never is later than any time.
const Never = time.Duration(math.MaxInt64)

// A timer belongs to a Hold or to a ticket.
type timer struct {
	at     time.Duration
	place  int // index in the heap plus 1, or 0
	hold   *Hold
	ticket *ticket
}

type timers []*timer

func (s *timers) Len() int           { return len(*s) }
func (s *timers) Less(i, j int) bool { return (*s)[i].at < (*s)[j].at }
func (s *timers) Swap(i, j int) {
	h := *s
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (s *timers) Push(x any) {
	m := x.(*timer)
	*s = append(*s, m)
	m.place = len(*s)
}

func (s *timers) Pop() any {
	last := len(*s) - 1
	m := (*s)[last]
	(*s)[last], *s, m.place = nil, (*s)[:last], 0
	return m
}

// set makes m fire at the given time, or not at all for Never.
func (s *timers) set(m *timer, at time.Duration) {
	m.at = at
	switch {
	case m.place == 0 && at != Never:
		heap.Push(s, m)
	case m.place != 0 && at != Never:
		heap.Fix(s, m.place-1)
	case m.place != 0:
		heap.Remove(s, m.place-1)
	}
}
