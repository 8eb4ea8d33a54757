package frameworks

import (
	"net/http"

	"github.com/labstack/echo/v5"
)

// NewEcho returns a server that decodes route parameters. By default echo
// leaves the 7 in /products/%37 encoded, which would be a second lock.
func NewEcho() *echo.Echo {
	return echo.NewWithConfig(echo.Config{
		Router: echo.NewRouter(echo.RouterConfig{UnescapePathParamValues: true}),
	})
}

// Echo adapts a lock to echo. Unlike echo.WrapMiddleware alone, it answers a
// handler's error while the handler's writer is still open.
func Echo(lock func(http.Handler) http.Handler) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		locked := echo.WrapMiddleware(lock)(func(c *echo.Context) error {
			err := next(c)
			if err != nil {
				c.Echo().HTTPErrorHandler(c, err)
			}
			return err
		})
		return func(c *echo.Context) error {
			defer c.SetRequest(c.Request())
			defer c.SetResponse(c.Response())
			return locked(c)
		}
	}
}
