// Package migrate copies a live Consul or Nomad into Muster, through the HTTP APIs of both.
//
// A migration keeps no state of its own. Each pass reads both sides, one kind of object after
// another. The first writes what the target lacks, and the second only compares, so the report
// says what is there and not what was sent.
package migrate

import (
	"errors"

	"muster/internal/api/wire"
	"muster/internal/cli/command"
)

const help = `The source is only read. Nothing in the target is deleted, and an object that
differs there is kept, unless -overwrite is given. Run the command again after
an interruption, or to catch up. It ends by comparing both sides, and exits with
0 if they are equal, 2 if they differ or something cannot be carried, and 1 on
an error. The options without "from" name the target, which must be Muster.`

// Command is `muster migrate`.
var Command = &command.Command{
	Name: "migrate", Summary: "Copy a live Consul or Nomad into Muster",
	Examples: []string{"consul -from consul.internal:8500 -from-token-file old.token -dry-run"},
	Sub: []*command.Command{{
		Name:     "consul",
		Summary:  "Copy keys, ACLs, intentions, config entries, queries and external services",
		Help:     help,
		Reach:    command.Agent,
		Examples: []string{"-from consul.internal:8500 -from-token-file old.token -token-file new.token"},
		Setup:    func(f *command.Flags) command.Action { return setup(f, wire.Consul, planConsul) },
	}, {
		Name:     "nomad",
		Summary:  "Copy scheduler settings, namespaces, node pools, ACLs, variables and jobs",
		Help:     help,
		Reach:    command.Scheduler,
		Examples: []string{"-from http://nomad.internal:4646 -from-token-file old.token", "-from http://nomad.internal:4646 -start-jobs"},
		Setup: func(f *command.Flags) command.Action {
			start := f.Bool("start-jobs", false, "Start the jobs that are running in the source; without it, jobs arrive stopped")
			return setup(f, wire.Nomad, func(m *migration) ([]step, error) {
				if f.Given("namespace") {
					return nil, errors.New("-namespace is not supported: a migration copies every namespace")
				}
				return planNomad(m, *start)
			})
		},
	}},
}

var (
	errForeignTarget = errors.New("the target is not Muster: -from names the old cluster, and the usual options the new one")
	errOpenTarget    = errors.New("the source has ACLs and the target has none, so anybody could read the copy: enable ACLs in the target")
)

// A step is one pass over one kind of object.
type step func() error

// A migration is one run of the command.
type migration struct {
	terminal          command.Terminal
	source, target    *side
	dryRun, overwrite bool

	writing  bool              // true in the first of the two passes
	refusals map[object]string // why the target refused objects in that pass
	report   report
}

func setup(f *command.Flags, protocol wire.API, plan func(*migration) ([]step, error)) command.Action {
	from := declareSource(f)
	asJSON := f.Format()
	m := &migration{refusals: map[object]string{}}
	f.BoolVar(&m.dryRun, "dry-run", false, "Write nothing, and report what a run would do")
	f.BoolVar(&m.overwrite, "overwrite", false, "Replace the objects that differ in the target with the source's")
	return func(c *command.Call) error {
		target, err := c.Endpoint(protocol == wire.Nomad)
		if err != nil {
			return err
		}
		if m.source, err = from.open(c.Terminal, protocol); err != nil {
			return err
		}
		m.terminal = c.Terminal
		m.target = &side{"target", target}
		steps, err := plan(m)
		if err != nil {
			return err
		}
		if err := m.run(steps); err != nil {
			return err
		}
		return m.report.print(c.Terminal, *asJSON)
	}
}

func (m *migration) run(steps []step) error {
	passes := []bool{true, false}
	m.report.DryRun = m.dryRun
	if m.dryRun {
		passes = passes[1:]
	}
	for _, writing := range passes {
		m.writing = writing
		for _, step := range steps {
			if err := step(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *migration) progress(kind string, done, total int) {
	verb := "Comparing"
	if m.writing {
		verb = "Copying"
	}
	m.terminal.Warnf("%s %s: %d of %d", verb, kind, done, total)
}
