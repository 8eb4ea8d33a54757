package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
)

// child is a process that ends when its standard input closes. The system
// closes that pipe however this process ends, so no child outlives it.
type child struct {
	cmd   *exec.Cmd
	stdin io.Closer
}

// startChild runs cmd until it prints a line containing ready, and returns that line.
func startChild(ctx context.Context, cmd *exec.Cmd, ready string) (*child, string, error) {
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = ownProcessGroup()
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, "", err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, "", err
	}
	if err := cmd.Start(); err != nil {
		return nil, "", err
	}
	c := &child{cmd, stdin}
	defer context.AfterFunc(ctx, func() { _ = stdin.Close() })()

	last := "see its message above"
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if last = lines.Text(); strings.Contains(last, ready) {
			go func() { _, _ = io.Copy(io.Discard, stdout) }()
			return c, last, nil
		}
	}
	c.stop()
	return nil, "", fmt.Errorf("it ended early: %s", last)
}

// stop returns once the child has ended. A child reports its own failures.
func (c *child) stop() {
	_ = c.stdin.Close()
	_ = c.cmd.Wait()
}

// fleet is the server processes: copies of this program.
type fleet struct {
	children  []*child
	endpoints []endpoints
}

func startFleet(ctx context.Context, redis backend, prefix string) (*fleet, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// Later entries win. The URL goes by environment, since anyone can list
	// arguments, and the span queue has room for a whole sale.
	env := append([]string{"OTEL_SERVICE_NAME=flashsale", "OTEL_BSP_MAX_QUEUE_SIZE=16384"}, os.Environ()...)
	env = append(env, "REDIS_URL="+redis.url, serverEnv+"="+prefix)
	if redis.embedded {
		env = append(env, embeddedEnv+"=1")
	}

	f := &fleet{}
	for range servers {
		cmd := exec.Command(self)
		cmd.Env = env
		var urls endpoints
		server, line, err := startChild(ctx, cmd, latchkey)
		if err == nil {
			f.children = append(f.children, server)
			err = json.Unmarshal([]byte(line), &urls)
		}
		if err != nil {
			f.stop()
			return nil, fmt.Errorf("starting a server: %w", err)
		}
		f.endpoints = append(f.endpoints, urls)
	}
	return f, nil
}

// buyURLs returns the address at which each server sells the product under lock.
func (f *fleet) buyURLs(lock string) []string {
	var urls []string
	for _, server := range f.endpoints {
		urls = append(urls, fmt.Sprintf("%s/products/%d/buy", server[lock], product))
	}
	return urls
}

func (f *fleet) stop() {
	var wg sync.WaitGroup
	for _, server := range f.children {
		wg.Go(server.stop)
	}
	wg.Wait()
}
