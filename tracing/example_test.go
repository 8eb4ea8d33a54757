package tracing_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/latchkey/latchkey/guard"
	"github.com/latchkey/latchkey/tracing"
)

func Example() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	ctx, spans := context.Background(), tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	locker, _ := guard.New(redis.NewClient(&redis.Options{Addr: server.Addr()}), guard.WithTracerProvider(provider))
	defer func() { _ = locker.Shutdown(ctx) }()

	holder, _ := locker.Acquire(ctx, "product::42")
	_, _ = locker.Acquire(ctx, "product::42", guard.WithWait(0))
	_ = holder.Release(ctx)

	wait, hold := spans.Ended()[1], spans.Ended()[2]
	fmt.Println(wait.Name() == tracing.WaitSpan, "links to", hold.Name(), wait.Links()[0].SpanContext.SpanID() == hold.SpanContext().SpanID())
	// Output: true links to lock.hold true
}
