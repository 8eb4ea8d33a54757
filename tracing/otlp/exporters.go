package otlp

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func traceExporter(ctx context.Context, s signal) (sdktrace.SpanExporter, error) {
	if s.grpc {
		return otlptracegrpc.New(ctx, when(s.plaintext, otlptracegrpc.WithInsecure())...)
	}
	return otlptracehttp.New(ctx, when(s.plaintext, otlptracehttp.WithInsecure())...)
}

func metricExporter(ctx context.Context, s signal) (exporter sdkmetric.Exporter, err error) {
	if s.grpc {
		exporter, err = otlpmetricgrpc.New(ctx, when(s.plaintext, otlpmetricgrpc.WithInsecure())...)
	} else {
		exporter, err = otlpmetrichttp.New(ctx, when(s.plaintext, otlpmetrichttp.WithInsecure())...)
	}
	if err != nil || s.named {
		return exporter, err
	}
	return optionalMetrics{exporter}, nil
}

func when[Option any](condition bool, option Option) []Option {
	if condition {
		return []Option{option}
	}
	return nil
}

// optionalMetrics accepts a collector that has no metrics service. It goes on
// offering them, in case the collector gains one.
type optionalMetrics struct{ sdkmetric.Exporter }

// Export sends the metrics and reports every failure but that one.
func (e optionalMetrics) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	err := e.Exporter.Export(ctx, metrics)
	// The HTTP exporter gives the status only as text.
	if err == nil || status.Code(err) == codes.Unimplemented || strings.Contains(err.Error(), "/v1/metrics: 404") {
		return nil
	}
	return err
}
