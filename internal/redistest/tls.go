package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"time"
)

// StartTLS starts a server that speaks only TLS, and returns it with a client
// configuration that trusts it. Server.Client uses that configuration.
func StartTLS(t TB, args ...string) (*Server, *tls.Config) {
	t.Helper()
	s := newServer(t)

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	self := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "redistest"},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{net.ParseIP(host)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, self, self, key.Public(), key)
	must(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	must(t, os.WriteFile(s.path("cert.pem"), certPEM, 0o600))
	must(t, os.WriteFile(s.path("key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))

	s.tls = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: host}
	s.tls.RootCAs.AppendCertsFromPEM(certPEM)
	s.start(append([]string{
		"--port", "0", "--tls-port", s.port, "--tls-auth-clients", "no",
		"--tls-cert-file", s.path("cert.pem"), "--tls-key-file", s.path("key.pem"),
	}, args...))
	return s, s.tls.Clone()
}
