package otlp_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/propagation"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
	metricspb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

var protocols = []string{"http/protobuf", "grpc"}

// TestMain keeps the developer's own settings from sending test data anywhere.
func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

// collector is an OTLP receiver that remembers names.
type collector struct {
	url string

	mu       sync.Mutex
	spans    []string
	metrics  []string
	resource map[string]string // of the last spans
}

type traceService struct {
	tracepb.UnimplementedTraceServiceServer
	*collector
}

func (c traceService) Export(_ context.Context, req *tracepb.ExportTraceServiceRequest) (*tracepb.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, batch := range req.GetResourceSpans() {
		c.resource = map[string]string{}
		for _, attr := range batch.GetResource().GetAttributes() {
			c.resource[attr.GetKey()] = attr.GetValue().GetStringValue()
		}
		for _, scope := range batch.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				c.spans = append(c.spans, span.GetName())
			}
		}
	}
	return &tracepb.ExportTraceServiceResponse{}, nil
}

type metricsService struct {
	metricspb.UnimplementedMetricsServiceServer
	*collector
}

func (c metricsService) Export(_ context.Context, req *metricspb.ExportMetricsServiceRequest) (*metricspb.ExportMetricsServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, batch := range req.GetResourceMetrics() {
		for _, scope := range batch.GetScopeMetrics() {
			for _, metric := range scope.GetMetrics() {
				c.metrics = append(c.metrics, metric.GetName())
			}
		}
	}
	return &metricspb.ExportMetricsServiceResponse{}, nil
}

func (c *collector) received() (spans, metrics []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.spans, c.metrics
}

func (c *collector) handler(takesMetrics bool) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/traces", overHTTP(&tracepb.ExportTraceServiceRequest{}, traceService{collector: c}.Export))
	if takesMetrics {
		mux.Handle("POST /v1/metrics", overHTTP(&metricspb.ExportMetricsServiceRequest{}, metricsService{collector: c}.Export))
	}
	return mux
}

func overHTTP[Req, Resp proto.Message](empty Req, export func(context.Context, Req) (Resp, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		req := proto.CloneOf(empty)
		body, err := io.ReadAll(r.Body)
		if err == nil {
			err = proto.Unmarshal(body, req)
		}
		if err == nil {
			_, err = export(r.Context(), req)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	}
}

func startCollector(t *testing.T, protocol string, takesMetrics bool) *collector {
	t.Helper()
	c := &collector{}
	if protocol != "grpc" {
		server := httptest.NewServer(c.handler(takesMetrics))
		t.Cleanup(server.Close)
		c.url = server.URL
		return c
	}
	server := grpc.NewServer()
	tracepb.RegisterTraceServiceServer(server, traceService{collector: c})
	if takesMetrics {
		metricspb.RegisterMetricsServiceServer(server, metricsService{collector: c})
	}
	listener := listen(t)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	c.url = "http://" + listener.Addr().String()
	return c
}

// listen opens a port on which, unless it is served, connections hang.
func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// aim points both signals at url, and starts the test with nothing installed.
func aim(t *testing.T, protocol, url string) {
	t.Helper()
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
	otel.SetTracerProvider(tracenoop.NewTracerProvider())
	otel.SetMeterProvider(metricnoop.NewMeterProvider())
	otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator())
}
