package otlp

import (
	"fmt"
	"net/url"
	"os"
	"strings"
)

// signal is what the environment says about traces or about metrics, beyond
// what the SDK's exporters read from it themselves.
type signal struct {
	enabled   bool
	named     bool // the user asked for this very signal
	grpc      bool
	plaintext bool // the default endpoint, where Go's exporters would try TLS and the standard does not
}

// readSignal reads the settings for "TRACES" or "METRICS". It refuses values
// with which the exporters would start and then deliver nothing.
func readSignal(kind string) (signal, error) {
	exporterVar := "OTEL_" + kind + "_EXPORTER"
	exporter := strings.ToLower(getenv(exporterVar))
	if exporter == "none" || strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true") {
		return signal{}, nil
	}
	if exporter != "" && exporter != "otlp" {
		return signal{}, fmt.Errorf("%s is %q: want otlp or none", exporterVar, exporter)
	}

	s := signal{enabled: true}
	switch name, protocol := setting(kind, "PROTOCOL"); strings.ToLower(protocol) {
	case "grpc":
		s.grpc = true
	case "", "http/protobuf", "http/json":
	default:
		return signal{}, fmt.Errorf("%s is %q: want grpc, http/protobuf or http/json", name, protocol)
	}

	name, endpoint := setting(kind, "ENDPOINT")
	if endpoint != "" && !s.canDial(endpoint) {
		// The value stays out of the message: a URL may carry a password.
		return signal{}, fmt.Errorf("%s must be a URL such as http://collector:4318", name)
	}
	_, insecure := setting(kind, "INSECURE")
	_, certificate := setting(kind, "CERTIFICATE")
	_, clientCertificate := setting(kind, "CLIENT_CERTIFICATE")
	s.plaintext = endpoint+insecure+certificate+clientCertificate == ""
	s.named = exporter != "" || strings.Contains(name, kind)
	return s, nil
}

func (s signal) canDial(endpoint string) bool {
	u, err := url.Parse(endpoint)
	if err != nil {
		return false
	}
	return (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" || s.grpc && u.Scheme == "unix"
}

// setting returns the signal's own exporter variable if it is set, else the
// one that both signals share.
func setting(kind, suffix string) (name, value string) {
	name = "OTEL_EXPORTER_OTLP_" + kind + "_" + suffix
	if getenv(name) == "" {
		name = "OTEL_EXPORTER_OTLP_" + suffix
	}
	return name, getenv(name)
}

func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }
