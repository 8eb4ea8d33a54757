// Package redisurl opens the Redis server that an example is pointed at.
package redisurl

import (
	"errors"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
)

// errBadURL stands in for the parsers' errors, which quote the password.
var errBadURL = errors.New("set REDIS_URL to redis://[user:password@]host:port[/db], with the password percent-encoded")

// Open returns a client for the value of REDIS_URL. It does no I/O. No part of
// a password appears in its error or in the client's address.
func Open(rawURL string) (*redis.Client, error) {
	// A bare /, ? or # in a password ends the host early, and the start of the
	// password would pass for the address.
	u, err := url.Parse(rawURL)
	if err != nil || strings.Contains(u.Opaque+u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return nil, errBadURL
	}
	options, err := redis.ParseURL(rawURL)
	if err != nil {
		return nil, errBadURL
	}
	return redis.NewClient(options), nil
}
