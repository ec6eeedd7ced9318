package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const compareUsage = `Usage: go run ./bench compare -muster FILE [flags] [GROUP...]

It starts Muster and the reference programs in turn, measures each, and prints a table of both with their ratios.

  reads     key reads, discovery, DNS, fan-out and memory, at one server
  agents    the same loads through a client agent
  writes    key writes on three servers, and on three of etcd
  failover  from killing the leader of three servers to the next write
  jobs      starting 100 raw_exec tasks, and the memory that takes

With no GROUP it runs all. It needs Linux, root, two cores, unshare, taskset and ip, and stays in
network and PID namespaces of its own. All agents share one core, and the load has the other.

`

// A figure is one measurement of one program.
type figure struct {
	name  string
	value float64
	unit  unit
}

type unit string

const (
	perSecond    unit = "/s"
	milliseconds unit = " ms"
	mebibytes    unit = " MiB"
)

// A comparison is the settings of one `bench compare`.
type comparison struct {
	muster, reference    programs
	etcd                 string
	services, runs       int
	duration             time.Duration
	serverCore, loadCore int
	groups               []string
	dir                  string // for data and logs

	running sync.WaitGroup          // the programs that it has started
	fail    context.CancelCauseFunc // ends the comparison
}

// programs are the files that are run as Consul and as Nomad.
type programs struct{ consul, nomad string }

type group struct {
	name    string
	measure func(*comparison, context.Context, programs) ([]figure, error)
}

var groups = []group{
	{"reads", (*comparison).reads}, {"agents", (*comparison).agents}, {"writes", (*comparison).writes},
	{"failover", (*comparison).failover}, {"jobs", (*comparison).jobs},
}

func compare(ctx context.Context, args []string, out io.Writer) error {
	c, muster, err := parseComparison(args, out)
	if errors.Is(err, flag.ErrHelp) {
		return nil
	}
	if err != nil {
		return err
	}
	if !isIsolated() {
		return rerunIsolated(ctx, c.loadCore, out)
	}
	c.dir = os.Getenv(dirVariable)
	c.muster = programs{filepath.Join(c.dir, "consul"), filepath.Join(c.dir, "nomad")}
	if err := errors.Join(os.Symlink(muster, c.muster.consul), os.Symlink(muster, c.muster.nomad)); err != nil {
		return err
	}
	ctx, c.fail = context.WithCancelCause(ctx)
	defer c.fail(nil)
	fmt.Fprint(out, "| Work | Muster | Reference | Ratio |\n| --- | --- | --- | --- |\n")
	for _, g := range groups {
		if len(c.groups) > 0 && !slices.Contains(c.groups, g.name) {
			continue
		}
		if err := c.report(ctx, g, out); err != nil {
			return fmt.Errorf("%s: %w; the agents' logs are in %s", g.name, cmp.Or(context.Cause(ctx), err), c.dir)
		}
	}
	return nil
}

func parseComparison(args []string, out io.Writer) (c *comparison, muster string, err error) {
	c = new(comparison)
	flags := flag.NewFlagSet("compare", flag.ContinueOnError)
	flags.StringVar(&muster, "muster", "", "Muster's program `file` (required)")
	flags.StringVar(&c.reference.consul, "consul", "consul", "HashiCorp's Consul")
	flags.StringVar(&c.reference.nomad, "nomad", "nomad", "HashiCorp's Nomad")
	flags.StringVar(&c.etcd, "etcd", "etcd", "etcd")
	flags.IntVar(&c.services, "services", 200, "how many services there are, each with 50 instances and 50 keys")
	flags.IntVar(&c.runs, "runs", 3, "how often each group is run from the start; a figure is the median")
	flags.DurationVar(&c.duration, "duration", 3*time.Second, "how long each load lasts")
	flags.IntVar(&c.serverCore, "server-core", 0, "the `core` of the agents")
	flags.IntVar(&c.loadCore, "load-core", 1, "the `core` of the load")
	flags.SetOutput(io.Discard)
	if err = flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(out, compareUsage)
		flags.SetOutput(out)
		flags.PrintDefaults()
	}
	if err != nil {
		return nil, "", err
	}
	c.groups = flags.Args()
	for _, name := range c.groups {
		if !slices.ContainsFunc(groups, func(g group) bool { return g.name == name }) {
			return nil, "", fmt.Errorf("no group is called %q, and flags go first; see compare -h", name)
		}
	}
	switch {
	case muster == "":
		return nil, "", errors.New("compare needs -muster; see compare -h")
	case c.services < 1 || c.services > maxServices || c.runs < 1 || c.duration <= 0 || c.duration > maxDuration:
		return nil, "", fmt.Errorf("-services must be from 1 to %d, -runs at least 1, and -duration above 0 and at most %v", maxServices, maxDuration)
	}
	if muster, err = exec.LookPath(muster); err != nil {
		return nil, "", err
	}
	muster, err = filepath.Abs(muster)
	return c, muster, err
}

// report runs a group for each side in turn, so that a slow minute of the machine falls on both.
func (c *comparison) report(ctx context.Context, g group, out io.Writer) error {
	var order []figure
	values := map[programs]map[string][]float64{c.muster: {}, c.reference: {}}
	for range c.runs {
		for _, side := range []programs{c.reference, c.muster} {
			figures, err := g.measure(c, ctx, side)
			if err = errors.Join(err, c.killOthers()); err != nil {
				return err
			}
			for _, f := range figures {
				values[side][f.name] = append(values[side][f.name], f.value)
			}
			order = figures
		}
	}
	for _, f := range order {
		ours, theirs := median(values[c.muster][f.name]), median(values[c.reference][f.name])
		ratio := theirs / ours
		if f.unit == perSecond {
			ratio = ours / theirs
		}
		fmt.Fprintf(out, "| %s | %.0f%s | %.0f%s | %.1f |\n", f.name, ours, f.unit, theirs, f.unit, ratio)
	}
	return nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
