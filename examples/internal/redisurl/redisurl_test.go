package redisurl

import (
	"errors"
	"math/rand/v2"
	"net/url"
	"testing"
)

func TestPasswordNeverPassesForTheAddress(t *testing.T) {
	const alphabet, addr = "a1@:/?#%", "127.0.0.1:1"
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		password := make([]byte, 1+random.IntN(5))
		for i := range password {
			password[i] = alphabet[random.IntN(len(alphabet))]
		}
		encoded := url.UserPassword("me", string(password)).String()
		for _, user := range []string{encoded, "me:" + string(password)} {
			client, err := Open("redis://" + user + "@" + addr)
			if errors.Is(err, errBadURL) && user != encoded {
				continue
			}
			if err != nil || client.Options().Addr != addr {
				t.Fatalf("user %q: got %v, %v", user, client, err)
			}
			_ = client.Close()
		}
	}
}

func TestNoServerIsGuessed(t *testing.T) {
	for _, rawURL := range []string{"", "localhost:1", "redis:me:secret@localhost:1"} {
		if _, err := Open(rawURL); !errors.Is(err, errBadURL) {
			t.Errorf("Open(%q) = %v", rawURL, err)
		}
	}
}
