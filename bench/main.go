// Command bench times Latchkey beside redsync, bsm/redislock and rueidislock, on
// Redis servers that it starts on loopback, and prints the result as Markdown.
//
//	go run -C bench . -chart ../docs/img/performance.svg
//	go run -C bench . -v -rows '^own$' -contenders '^latchkey$' -cpuprofile cpu.prof
//
// In each row every peer first tries its candidate settings and keeps the fastest.
// Then the contenders take turns, round after round, and each figure is the median
// of the rounds. A missed target is reported; a failed run or a wrong counter also
// makes the exit status 1.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

var (
	chartPath  = flag.String("chart", "", "write an SVG chart to this `file`")
	cpuProfile = flag.String("cpuprofile", "", "write a CPU profile of all runs to this `file`")
	memProfile = flag.String("memprofile", "", "write an allocation profile of all runs to this `file`")
	list       = flag.Bool("list", false, "list the rows and their contenders, and run nothing")
	verbose    = flag.Bool("v", false, "log every run, and report the CPU, allocations and traffic of a cycle")
)

func main() {
	serveRelayIfAsked()
	log.SetFlags(0)
	logging.Disable() // go-redis reports every Sentinel that it meets
	p := plan{rows: new(regexp.Regexp), contenders: new(regexp.Regexp), log: log.New(io.Discard, "", 0)}
	flag.TextVar(p.rows, "rows", regexp.MustCompile("."), "run the rows whose name matches this `regexp`")
	flag.TextVar(p.contenders, "contenders", regexp.MustCompile("."), "run the contenders whose name matches this `regexp`")
	flag.DurationVar(&p.duration, "duration", 400*time.Millisecond, "length of a run; some rows stretch or split it")
	flag.IntVar(&p.rounds, "rounds", 5, "runs of each contender in a row")
	flag.Parse()
	if *verbose {
		p.log = log.Default()
	}
	if err := run(p); err != nil {
		log.Fatal(err)
	}
}

func run(p plan) (err error) {
	rows := p.choose(catalog())
	switch {
	case len(rows) == 0:
		return errors.New("-rows and -contenders select nothing: see -list")
	case p.duration <= 0 || p.rounds <= 0:
		return errors.New("-duration and -rounds must be positive")
	case *list:
		fmt.Print(listing(rows))
		return nil
	}
	if *cpuProfile != "" {
		var profile bytes.Buffer
		if err := pprof.StartCPUProfile(&profile); err != nil {
			return err
		}
		defer func() {
			pprof.StopCPUProfile()
			err = errors.Join(err, save(*cpuProfile, profile.Bytes()))
		}()
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	var results []result
	for i := 0; i < len(rows) && ctx.Err() == nil; i++ {
		log.Printf("%d/%d %s", i+1, len(rows), rows[i].name)
		var servers cleanups
		res, rowErr := p.runRow(ctx, &servers, rows[i])
		results, err = append(results, res), errors.Join(err, rowErr, servers.close())
	}
	fmt.Print(report(results, *verbose))

	runtime.GC() // the profile is as of the last collection
	var allocs bytes.Buffer
	return errors.Join(err, pprof.Lookup("allocs").WriteTo(&allocs, 0), save(*memProfile, allocs.Bytes()), save(*chartPath, chart(results)))
}

// save writes a file that was asked for; an empty path means it was not.
func save(path string, data []byte) error {
	if path == "" {
		return nil
	}
	return os.WriteFile(path, data, 0o666)
}
