package middleware_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"
)

func timeoutAfter(d time.Duration) wrapper {
	return func(next http.Handler) http.Handler { return http.TimeoutHandler(next, d, "") }
}

func TestTimeoutsCauseNoOverlapAndNoForeignParameter(t *testing.T) {
	const limit = 150 * time.Millisecond
	for name, timeout := range map[string]wrapper{"TimeoutHandler": timeoutAfter(limit), "chi": chimw.Timeout(limit)} {
		for _, side := range []string{"outside", "inside"} {
			t.Run(name+" "+side, func(t *testing.T) {
				t.Parallel()
				stack := []wrapper{timeout, newRig(t).Lock(byID)}
				if side == "inside" {
					stack[0], stack[1] = stack[1], stack[0]
				}
				sections := map[string]*section{"1": {}, "2": {}}
				r := chi.NewRouter()
				r.Get("/other/{id}", func(http.ResponseWriter, *http.Request) {})
				r.With(stack...).Post("/p/{id}", func(_ http.ResponseWriter, r *http.Request) {
					id := r.URL.Query().Get("id")
					sections[id].visit(t, 2*limit) // deaf to the timeout
					if got := chi.URLParam(r, "id"); got != id {
						t.Errorf("the request for %s saw the id %q", id, got)
					}
				})

				var wg sync.WaitGroup
				for i := range 4 {
					wg.Go(func() {
						for range 2 {
							call(r, fmt.Sprintf("POST /p/%d?id=%[1]d", 1+i%2))
							call(r, "GET /other/9") // takes over the pooled route context
						}
					})
				}
				wg.Wait()
				for id, s := range sections {
					eventually(t, "the handlers of "+id, func() bool { return s.visits.Load() > 0 && s.inside.Load() == 0 })
				}
			})
		}
	}
}

func TestTimedOutHandlerKeepsItsLockUntilItEnds(t *testing.T) {
	g := newRig(t)
	timeout := timeoutAfter(300 * time.Millisecond)
	for name, stack := range map[string]chi.Middlewares{
		"outside": {timeout, g.Lock(fixed)},
		"inside":  {g.Lock(fixed), timeout},
		"apart":   {g.Lock(fixed), chimw.NoCache, timeout, g.Lock(fixed)},
	} {
		finish := make(chan struct{})
		w := call(stack.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-finish }), "POST /")
		if w.Code != http.StatusServiceUnavailable || !g.held("product::7") {
			t.Errorf("%s: status %d, held %t", name, w.Code, g.held("product::7"))
		}
		close(finish)
		g.hold("product::7")()
	}
}
