package redistest

import (
	"fmt"
	"slices"
)

// Addrs returns the servers' addresses.
func Addrs(servers []*Server) []string {
	addrs := make([]string, len(servers))
	for i, s := range servers {
		addrs[i] = s.Addr
	}
	return addrs
}

func find(servers []*Server, addr string) (*Server, error) {
	i := slices.Index(Addrs(servers), addr)
	if i < 0 {
		return nil, fmt.Errorf("unknown server %s", addr)
	}
	return servers[i], nil
}

func running(servers []*Server) []*Server {
	return slices.DeleteFunc(slices.Clone(servers), func(s *Server) bool { return !s.running() })
}
