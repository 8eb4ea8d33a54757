//go:build jaeger && unix

package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	tethered "github.com/latchkey/latchkey/internal/redistest/child"
)

type jaeger struct {
	query     string
	endpoints map[string]string // for each OTLP protocol
}

func startJaeger(t *testing.T) jaeger {
	t.Helper()
	const script = "../../scripts/jaeger"
	if out, err := exec.Command(script, "build").CombinedOutput(); err != nil {
		t.Fatalf("%s build: %v\n%s", script, err, out)
	}
	cmd := exec.Command(script)
	cmd.Env, cmd.Stderr = os.Environ(), t.Output()
	url := func(name string) string {
		port, err := freePort()
		must(t, err)
		cmd.Env = append(cmd.Env, "JAEGER_"+name+"_PORT="+port)
		return "http://127.0.0.1:" + port
	}
	j := jaeger{url("QUERY"), map[string]string{"http/protobuf": url("OTLP_HTTP"), "grpc": url("OTLP_GRPC")}}
	process, err := tethered.Start(cmd)
	must(t, err)
	t.Cleanup(process.Kill)

	// The receivers start after the query service.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		resp, err := http.Get(j.endpoints["http/protobuf"])
		if err == nil {
			resp.Body.Close()
			return j
		}
		if time.Now().After(deadline) {
			t.Fatalf("Jaeger did not start: %v", err)
		}
	}
}

type tags []struct {
	Key   string
	Value json.RawMessage
}

func (ts tags) get(key string) string {
	for _, tag := range ts {
		if tag.Key == key {
			return strings.Trim(string(tag.Value), `"`)
		}
	}
	return ""
}

type reference struct{ RefType, TraceID, SpanID string }

type jaegerSpan struct {
	SpanID, OperationName, ProcessID string
	StartTime, Duration              int64 // microseconds
	References                       []reference
	Tags                             tags
}

func (s jaegerSpan) refs(refType string) (refs []reference) {
	for _, ref := range s.References {
		if ref.RefType == refType {
			refs = append(refs, ref)
		}
	}
	return refs
}

type jaegerTrace struct {
	Spans     []jaegerSpan
	Processes map[string]struct{ Tags tags }
}

func (j jaeger) traces(t *testing.T, path string) []jaegerTrace {
	t.Helper()
	resp, err := http.Get(j.query + "/api/traces" + path)
	must(t, err)
	defer resp.Body.Close()
	var body struct{ Data []jaegerTrace }
	must(t, json.NewDecoder(resp.Body).Decode(&body))
	if len(body.Data) == 0 {
		t.Fatalf("no trace at %s: %s", path, resp.Status)
	}
	return body.Data
}

// span returns the trace's span of that name, and the process that made it.
func (tr jaegerTrace) span(t *testing.T, name string) (_ jaegerSpan, pid string) {
	t.Helper()
	for _, span := range tr.Spans {
		if span.OperationName == name {
			return span, tr.Processes[span.ProcessID].Tags.get("process.pid")
		}
	}
	t.Fatalf("no %s in %+v", name, tr)
	return jaegerSpan{}, ""
}

func TestJaegerShowsWhoHeldTheLock(t *testing.T) {
	j := startJaeger(t)
	for protocol, endpoint := range j.endpoints {
		t.Run(protocol, func(t *testing.T) {
			service := "sale-" + protocol[:4]
			p := launch(t, append(private(t), "OTEL_SERVICE_NAME="+service,
				"OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_EXPORTER_OTLP_ENDPOINT="+endpoint), "-stock=300")
			_, slowestID, _ := strings.Cut(p.await("slowest purchase"), "trace ")
			p.finish(0)
			p.expectNoComplaint()

			slowest := j.traces(t, "/"+slowestID)[0]
			request, _ := slowest.span(t, "POST /products/{id}/buy")
			for _, name := range []string{"lock.wait", "lock.hold"} {
				span, _ := slowest.span(t, name)
				if parents := span.refs("CHILD_OF"); len(parents) != 1 || parents[0].SpanID != request.SpanID {
					t.Errorf("%s has the parents %v, want the request", name, parents)
				}
			}

			var links, across int
			for _, waiter := range j.traces(t, fmt.Sprintf("?service=%s&operation=lock.wait&tag=lock.contended:true&limit=900", service)) {
				wait, waiterPID := waiter.span(t, "lock.wait")
				for _, link := range wait.refs("FOLLOWS_FROM") {
					hold, holderPID := j.traces(t, "/"+link.TraceID)[0].span(t, "lock.hold")
					if hold.SpanID != link.SpanID || hold.Tags.get("lock.key") != wait.Tags.get("lock.key") {
						t.Fatalf("the link of %+v does not lead to the hold %+v", wait, hold)
					}
					links++
					blocked := hold.StartTime < wait.StartTime+wait.Duration && wait.StartTime < hold.StartTime+hold.Duration
					if holderPID != waiterPID && blocked {
						across++
					}
				}
			}
			t.Logf("followed %d links, %d to a hold in another process during the wait", links, across)
			if across == 0 {
				t.Error("no wait links to a hold that blocked it in another process")
			}
		})
	}
}
