// Package otlp exports a program's traces and metrics, Latchkey's among them,
// over OTLP. It is for programs that have no OpenTelemetry SDK yet: Latchkey
// reports to the global providers, whoever installed them.
package otlp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// Setup installs the global tracer provider, meter provider and propagator, as
// the standard OTEL_* environment variables describe them. With none set, it
// exports everything to http://localhost:4318.
//
// Setup does not contact the collector, and export runs in the background, so a
// collector that is down costs telemetry and nothing else. One that takes
// traces only, as Jaeger does, is no error, unless OTEL_METRICS_EXPORTER or
// OTEL_EXPORTER_OTLP_METRICS_ENDPOINT asks for metrics by name.
//
// Call shutdown last, with a deadline: it sends what is still buffered. It is
// safe to call twice. If Setup fails, it has installed nothing.
func Setup(ctx context.Context) (shutdown func(context.Context) error, err error) {
	traces, tracesErr := readSignal("TRACES")
	metrics, metricsErr := readSignal("METRICS")
	if err := cmp.Or(tracesErr, metricsErr); err != nil {
		return nil, fmt.Errorf("otlp: %w", err)
	}

	// Host and process tell a waiter's instance from its holder's. The command
	// line is left out, since it may carry passwords.
	res, err := resource.New(ctx, resource.WithService(), resource.WithTelemetrySDK(),
		resource.WithHost(), resource.WithProcessPID(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("otlp: reading the host name and OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}

	var (
		spans  sdktrace.SpanExporter
		points sdkmetric.Exporter
		stops  []func(context.Context) error
	)
	if traces.enabled {
		if spans, err = traceExporter(ctx, traces); err != nil {
			return nil, fmt.Errorf("otlp: traces: %w", err)
		}
	}
	if metrics.enabled {
		if points, err = metricExporter(ctx, metrics); err != nil {
			if spans != nil {
				err = errors.Join(err, spans.Shutdown(ctx))
			}
			return nil, fmt.Errorf("otlp: metrics: %w", err)
		}
	}

	if spans != nil {
		provider := sdktrace.NewTracerProvider(sdktrace.WithResource(res), sdktrace.WithBatcher(spans))
		otel.SetTracerProvider(provider)
		stops = append(stops, provider.Shutdown)
	}
	if points != nil {
		provider := sdkmetric.NewMeterProvider(sdkmetric.WithResource(res),
			sdkmetric.WithReader(sdkmetric.NewPeriodicReader(points)))
		otel.SetMeterProvider(provider)
		stops = append(stops, provider.Shutdown)
	}
	otel.SetTextMapPropagator(autoprop.NewTextMapPropagator())
	return together(stops), nil
}

// together runs the stops once and side by side, so that a signal whose
// collector hangs does not use up the other's time.
func together(stops []func(context.Context) error) func(context.Context) error {
	var once sync.Once
	errs := make([]error, len(stops))
	return func(ctx context.Context) error {
		once.Do(func() {
			var wg sync.WaitGroup
			for i, stop := range stops {
				wg.Go(func() { errs[i] = stop(ctx) })
			}
			wg.Wait()
		})
		return errors.Join(errs...)
	}
}
