package otlp_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"
	"os"

	"go.opentelemetry.io/otel"

	"github.com/latchkey/latchkey/tracing/otlp"
)

func ExampleSetup() {
	// A stand-in for Jaeger. A real program gets this variable from outside.
	jaeger := &collector{}
	server := httptest.NewServer(jaeger.handler(false))
	defer server.Close()
	os.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	defer os.Unsetenv("OTEL_EXPORTER_OTLP_ENDPOINT")

	ctx := context.Background()
	shutdown, err := otlp.Setup(ctx)
	if err != nil {
		log.Print(err)
		return
	}

	// From here on spans are exported: the program's own, and those of its locks.
	_, span := otel.Tracer("shop").Start(ctx, "checkout")
	span.End()

	if err := shutdown(ctx); err != nil {
		log.Print(err)
	}
	fmt.Println(jaeger.spans)
	// Output: [checkout]
}
