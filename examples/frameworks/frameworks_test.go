package frameworks

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v5"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/internal/redistest"
	"github.com/latchkey/latchkey/keyfunc"
	"github.com/latchkey/latchkey/middleware"
)

// A sale stands for a handler's work. It returns the status and the body.
type sale func(context.Context) (int, string)

func onGin(lock func(http.Handler) http.Handler, sell sale) http.Handler {
	gin.SetMode(gin.TestMode)
	buy := func(c *gin.Context) {
		if status, body := sell(c.Request.Context()); body == "" {
			c.Status(status)
		} else {
			c.String(status, body)
		}
	}
	router := gin.New()
	router.POST("/products/:id/buy", Gin(lock), buy)
	return router
}

func onEcho(lock func(http.Handler) http.Handler, sell sale) http.Handler {
	buy := func(c *echo.Context) error {
		status, body := sell(c.Request().Context())
		if status >= http.StatusBadRequest {
			return echo.NewHTTPError(status, body)
		}
		return c.String(status, body)
	}
	router := NewEcho()
	router.POST("/products/:id/buy", buy, Echo(lock))
	return router
}

func TestRecipesKeepTheMiddlewaresPromises(t *testing.T) {
	client := redistest.Start(t).Client(t)
	locker, err := guard.New(client)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = locker.Shutdown(t.Context()) }()
	client.Set(t.Context(), "product::9", "another service", time.Hour)
	lock := middleware.Lock(locker, keyfunc.Template("product::{id:int}"), guard.WithWait(0), guard.WithTTL(time.Second))

	answer := func(status int, body string) sale {
		return func(context.Context) (int, string) { return status, body }
	}
	sayKey := func(ctx context.Context) (int, string) {
		lease, _ := guard.LeaseFrom(ctx)
		return http.StatusCreated, lease.Key()
	}
	lose := func(ctx context.Context) (int, string) {
		client.Del(ctx, "product::7")
		<-ctx.Done()
		return http.StatusOK, "sold"
	}
	never := func(context.Context) (int, string) {
		t.Error("the handler ran without its lock")
		return http.StatusOK, ""
	}

	for name, router := range map[string]func(func(http.Handler) http.Handler, sale) http.Handler{"gin": onGin, "echo": onEcho} {
		for _, tt := range []struct {
			id     string
			sell   sale
			status int
			body   string
		}{
			{"7", sayKey, 201, "product::7"},
			{"0%37", sayKey, 201, "product::7"},
			{"7", answer(204, ""), 204, ""},
			{"7", answer(410, "sold out"), 410, "sold out"},
			{"%2537", never, 400, "not an integer"},
			{"9", never, 409, "busy"},
			{"7", lose, 500, "outcome unknown"},
		} {
			w := httptest.NewRecorder()
			router(lock, tt.sell).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/products/"+tt.id+"/buy", nil))
			if got := w.Body.String(); w.Code != tt.status || !strings.Contains(got, tt.body) || strings.Count(got, "{") > 1 {
				t.Errorf("%s, id %s: got %d %q, want %d and %q", name, tt.id, w.Code, got, tt.status, tt.body)
			}
		}
	}
}
