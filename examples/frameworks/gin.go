package frameworks

import (
	"bufio"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

// Gin adapts a lock to gin.
func Gin(lock func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		req, writer := c.Request, c.Writer
		defer func() { c.Request, c.Writer = req, writer }()
		req.Pattern = c.FullPath()
		for _, p := range c.Params {
			req.SetPathValue(p.Key, p.Value)
		}

		ran := false
		lock(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ran = true
			c.Request, c.Writer = r, &ginWriter{ResponseWriter: writer, w: w, status: writer.Status(), size: -1}
			c.Next()
			c.Writer.WriteHeaderNow()
		})).ServeHTTP(writer, req)
		if !ran {
			c.Abort() // or gin would go on to the handler, without the lock
		}
	}
}

// A ginWriter sends gin's output through the lock's writer w. Like gin's own,
// it lets the status change until the first write.
type ginWriter struct {
	gin.ResponseWriter
	w            http.ResponseWriter
	status, size int
}

func (g *ginWriter) Header() http.Header               { return g.w.Header() }
func (g *ginWriter) Unwrap() http.ResponseWriter       { return g.w }
func (g *ginWriter) Status() int                       { return g.status }
func (g *ginWriter) Size() int                         { return g.size }
func (g *ginWriter) Written() bool                     { return g.size >= 0 }
func (g *ginWriter) WriteString(s string) (int, error) { return g.Write([]byte(s)) }

func (g *ginWriter) WriteHeader(status int) {
	if status > 0 && !g.Written() {
		g.status = status
	}
}

func (g *ginWriter) WriteHeaderNow() {
	if !g.Written() {
		g.size = 0
		g.w.WriteHeader(g.status)
	}
}

func (g *ginWriter) Write(p []byte) (int, error) {
	g.WriteHeaderNow()
	n, err := g.w.Write(p)
	g.size += n
	return n, err
}

func (g *ginWriter) Flush() {
	g.WriteHeaderNow()
	g.w.(http.Flusher).Flush()
}

func (g *ginWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	g.size = max(g.size, 0)
	return g.w.(http.Hijacker).Hijack()
}
