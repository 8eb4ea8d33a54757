package otlp

import "testing"

// This stops short of Setup, which would export to the default port.
func TestOnlyTheDefaultEndpointDropsTLS(t *testing.T) {
	if s, err := readSignal("TRACES"); err != nil || !s.plaintext {
		t.Errorf("with nothing set: %+v, %v; want plain HTTP", s, err)
	}
	for name, value := range map[string]string{
		"ENDPOINT":           "https://127.0.0.1:1",
		"TRACES_ENDPOINT":    "https://127.0.0.1:1",
		"INSECURE":           "false",
		"CERTIFICATE":        "ca.pem",
		"CLIENT_CERTIFICATE": "client.pem",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("OTEL_EXPORTER_OTLP_"+name, value)
			if s, err := readSignal("TRACES"); err != nil || s.plaintext {
				t.Errorf("got %+v, %v; want TLS left to the exporter", s, err)
			}
		})
	}
}
