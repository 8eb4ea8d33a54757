package redistest

import (
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports, and the Cluster bus ports above them, lie below the range that kernels
// hand out, so no other socket takes one while its server is down.
const (
	firstPort = 11000
	busOffset = 10000
)

// reservePort picks a free TCP port. Until cleanup it holds the UDP port of the
// same number, which is how test processes keep off each other's ports.
func reservePort(t TB) int {
	t.Helper()
	var port int
	await(t, "a free port", func() error {
		port = firstPort + rand.IntN(busOffset)
		claim, err := net.ListenPacket("udp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = claim.Close() })
		for _, p := range []int{port, port + busOffset} {
			l, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(p)))
			if err != nil {
				return err
			}
			_ = l.Close()
		}
		return nil
	})
	return port
}
