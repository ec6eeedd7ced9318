// Bench measures any server that speaks Consul's API. It checks every reply, so
// that a fast wrong answer fails the run. `bench compare` starts Muster and the reference programs itself.
package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
)

const (
	maxServices    = 100_000
	maxConns       = 200_000
	maxDuration    = 10 * time.Minute // every latency is kept
	defaultWorkers = 64

	policy = `  key_prefix "muster-bench/" { policy = "write" }
  node_prefix "muster-bench-" { policy = "write" }
  service_prefix "muster-bench-" { policy = "write" }
`
	snapshotPolicy = `  acl = "write"
`
	usage = `Usage: go run ./bench -addr URL [flags] WORKLOAD...
       go run ./bench compare -h

  seed            write -services services, each with 50 instances and 50 keys
  kv-read         read random keys
  discovery       read the passing instances of random services
  dns             look up random services over UDP
  kv-write        overwrite random keys
  fan-out         time one change to a service until it reaches all its watchers
  watchers        time a write until it reaches the one watcher of that key, among many
  snapshot-write  time one writer, without and then during repeated snapshots
  clean           remove what seed wrote, given the same -services

The three read workloads change 20 instances a second meanwhile. A 429, a 503 and
an unanswered DNS query count as shed. The token, from CONSUL_HTTP_TOKEN or
-token-file, needs this policy, and the agent's DNS token must read the same names:

` + policy + `
Only snapshot-write also needs this rule, which gives full control of the cluster:

` + snapshotPolicy + "\n"
)

var workloads = map[string]func(*bench, context.Context) (result, error){
	"seed": (*bench).seed, "clean": (*bench).clean,
	"kv-read": (*bench).kvRead, "discovery": (*bench).discovery, "dns": (*bench).dns,
	"kv-write": (*bench).kvWrite, "snapshot-write": (*bench).snapshotWrite,
	"fan-out": (*bench).fanOut, "watchers": (*bench).keyWatchers,
}

// A bench is the settings of one run.
type bench struct {
	server
	dnsAddr                     string
	services, workers, watchers int
	duration                    time.Duration
	json                        bool
	names                       []string

	revision atomic.Int64 // of the latest write; it starts from the clock, to stay above earlier runs
}

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	if len(args) > 0 && args[0] == "compare" {
		return compare(ctx, args[1:], out)
	}
	b, err := parse(args, out)
	if errors.Is(err, flag.ErrHelp) {
		return nil
	}
	if err != nil {
		return err
	}
	b.revision.Store(time.Now().UnixMicro())
	for _, name := range b.names {
		r, err := b.run(ctx, name)
		if err != nil {
			return err
		}
		if b.json {
			err = json.NewEncoder(out).Encode(r)
		} else {
			_, err = fmt.Fprintf(out, "%-14s %s\n", name, r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) run(ctx context.Context, workload string) (result, error) {
	ctx, closeConns := context.WithCancel(ctx)
	defer closeConns()
	r, err := workloads[workload](b, ctx)
	if err == nil && r.Count == 0 {
		err = fmt.Errorf("nothing was answered, and %d requests were shed", r.Shed)
	}
	if err != nil {
		return r, fmt.Errorf("%s: %w", workload, err)
	}
	r.Workload = workload
	return r, nil
}

func parse(args []string, out io.Writer) (*bench, error) {
	b := new(bench)
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	addr := flags.String("addr", "", "the `URL` of the HTTP API: http://HOST:PORT or https://HOST:PORT (required)")
	caFile := flags.String("ca-file", "", "a PEM `file` of the authorities to trust for https, in place of the system's")
	tokenFile := flags.String("token-file", "", "a `file` that holds the token, in place of CONSUL_HTTP_TOKEN")
	format := flags.String("format", "text", "text or json")
	flags.StringVar(&b.dnsAddr, "dns-addr", "", "the `HOST:PORT` that serves the domain consul (required for dns)")
	flags.IntVar(&b.services, "services", 200, "how many services there are, on five times as many nodes")
	flags.IntVar(&b.workers, "workers", defaultWorkers, "how many requests are in flight, each on its own connection")
	flags.IntVar(&b.watchers, "watchers", 0, "how many blocking queries wait (default 1000 for fan-out, 10000 for watchers)")
	flags.DurationVar(&b.duration, "duration", 3*time.Second, "how long each measurement lasts")
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(out, usage)
		flags.SetOutput(out)
		flags.PrintDefaults()
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("%w; see -h", err)
	}
	b.names = flags.Args()
	b.json = *format == "json"
	switch unknown := slices.IndexFunc(b.names, func(name string) bool { return workloads[name] == nil }); {
	case len(b.names) == 0:
		return nil, errors.New("name a workload; see -h")
	case unknown >= 0:
		return nil, fmt.Errorf("no workload is called %q, and flags go first; see -h", b.names[unknown])
	case !b.json && *format != "text":
		return nil, fmt.Errorf("-format %q: want text or json", *format)
	case b.services < 1 || b.services > maxServices:
		return nil, fmt.Errorf("-services must be from 1 to %d", maxServices)
	case b.workers < 1 || b.watchers < 0 || max(b.workers, b.watchers) > maxConns:
		return nil, fmt.Errorf("-workers and -watchers must be from 1 to %d", maxConns)
	case b.duration <= 0 || b.duration > maxDuration:
		return nil, errors.New("-duration must be above 0 and at most 10m")
	case slices.Contains(b.names, "dns") && b.dnsAddr == "":
		return nil, errors.New("dns needs -dns-addr")
	case slices.Contains(b.names, "watchers") && cmp.Or(b.watchers, defaultKeyWatchers) > b.items():
		return nil, fmt.Errorf("each watcher needs a key, and there are %d: raise -services or lower -watchers", b.items())
	}
	if err := b.locate(*addr, *caFile); err != nil {
		return nil, err
	}
	return b, b.readToken(*tokenFile)
}

func (s *server) locate(addr, caFile string) error {
	u, err := url.Parse(addr)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || !strings.EqualFold(strings.TrimSuffix(addr, "/"), u.Scheme+"://"+u.Host) {
		return errors.New("-addr must be http://HOST:PORT or https://HOST:PORT")
	}
	s.host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
	if u.Scheme == "https" {
		s.tls = &tls.Config{ServerName: u.Hostname()}
	}
	if caFile == "" {
		return nil
	}
	if s.tls == nil {
		return errors.New("-ca-file needs an https -addr")
	}
	pem, err := readText(caFile)
	if err != nil {
		return err
	}
	s.tls.RootCAs = x509.NewCertPool()
	if !s.tls.RootCAs.AppendCertsFromPEM([]byte(pem)) {
		return fmt.Errorf("-ca-file %s holds no PEM certificate", caFile)
	}
	return nil
}

func (s *server) readToken(file string) (err error) {
	s.token = strings.TrimSpace(os.Getenv("CONSUL_HTTP_TOKEN"))
	if file != "" {
		s.token, err = readText(file)
	}
	if pathErr, ok := errors.AsType[*os.PathError](err); ok { // without the path, which may be a token given by mistake
		return fmt.Errorf("read -token-file: %w", pathErr.Err)
	}
	if strings.ContainsFunc(s.token, unicode.IsControl) || file != "" && s.token == "" {
		return errors.New("the token must be one line of text")
	}
	return err
}

func readText(file string) (string, error) {
	text, err := os.ReadFile(file)
	return strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")), err
}
