package transport

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/guard/internal/proto"
)

// refusals are the server errors that mean that nothing was written. They are
// matched anywhere in the text, because Redis 6.2 wraps a script's errors.
var refusals = []struct {
	text, remedy string
	unfit        bool
}{
	{"READONLY ", "the client is connected to a replica", false},
	{"TRYAGAIN ", "the key's slot is being migrated", false},
	{"NOREPLICAS ", "the primary has fewer replicas than min-replicas-to-write", false},
	{"UNBLOCKED ", "the primary has been demoted", false},
	{"WAIT cannot be used", "the primary has been demoted", false},
	{"LOADING ", "", false},
	{"CLUSTERDOWN ", "", false},
	{"MASTERDOWN ", "", false},
	{"MISCONF ", "", false},
	{"BUSY ", "", false},
	{"NOSCRIPT ", "", false},
	{"max number of clients", "", false},
	{"OOM command", "the server's memory is full: free some, or raise maxmemory", true},
	{"NOAUTH ", "give the client a user name and password", true},
	{"WRONGPASS ", "check the client's user name and password", true},
	{"NOPERM ", aclRemedy, true},
	{"CROSSSLOT ", clusterRemedy, true},
	{"MOVED ", clusterRemedy, true},
	{"unknown command", "the server or proxy must pass EVAL and EVALSHA", true},
}

const (
	aclRemedy     = "the ACL user needs the rules in docs/production.md"
	clusterRemedy = "the server is part of a cluster: use redis.NewClusterClient"
)

// Explain adds the remedy to err, marks it if it will not pass by itself, and
// reports whether the request certainly changed nothing.
func Explain(err error) (explained error, rejected bool) { //nolint:revive // the error is the value
	var (
		dial *net.OpError
		cert *tls.CertificateVerificationError
	)
	switch {
	case errors.Is(err, redis.ErrClosed):
		return unfit(err, "shut the Locker down before closing its client"), true
	case errors.As(err, &cert):
		return unfit(err, "check the client's TLSConfig"), true
	case errors.As(err, &dial) && dial.Op == "dial", errors.Is(err, redis.ErrPoolTimeout):
		return err, true
	case !fromServer(err):
		return err, false
	}
	// The server repeats an unknown command's arguments, and they hold tokens.
	text, _, cut := strings.Cut(err.Error(), ", with args")
	if cut {
		err = errors.New(text)
	}
	for _, r := range refusals {
		switch {
		case !strings.Contains(text, r.text):
		case r.unfit:
			return unfit(err, r.remedy), true
		case r.remedy != "":
			return fmt.Errorf("%w (%s)", err, r.remedy), true
		default:
			return err, true
		}
	}
	if strings.Contains(text, "ACL failure") || strings.Contains(text, "user executing the script") {
		return unfit(err, aclRemedy), false
	}
	return err, false
}

func unfit(err error, remedy string) error {
	return &proto.UnfitError{Err: fmt.Errorf("%w (%s)", err, remedy)}
}

func fromServer(err error) bool {
	var e redis.Error
	return errors.As(err, &e)
}

// Denied reports whether err says that this user or server never runs the
// command, as against not just now.
func Denied(err error) bool {
	if err == nil || !fromServer(err) || redis.IsAuthError(err) {
		return false
	}
	explained, rejected := Explain(err)
	return !rejected || proto.IsUnfit(explained)
}
