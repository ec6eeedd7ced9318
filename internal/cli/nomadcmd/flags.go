package nomadcmd

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

type (
	action func(*call) error
	setup  func(*command.Flags) action
)

// sharedFlags is a set of the flags that several commands have.
type sharedFlags int

const (
	verbose sharedFlags = 1 << iota
	formats             // -json and -t
	paged               // -filter, -per-page and -page-token
	detach
	confirms // -yes
	stale

	noShared sharedFlags = 0
)

func (c *call) declare(f *command.Flags, with sharedFlags) {
	if with&verbose != 0 {
		f.BoolVar(&c.verbose, "verbose", false, "Print whole IDs and more detail")
	}
	if with&formats != 0 {
		f.BoolVar(&c.json, "json", false, "Print JSON")
		f.StringVar(&c.template, "t", "", "Print through this Go `template`")
	}
	if with&paged != 0 {
		f.StringVar(&c.page.Filter, "filter", "", "List only what matches this `expression`")
		declarePage(f, &c.page)
	}
	if with&detach != 0 {
		f.BoolVar(&c.detach, "detach", false, "Return at once instead of following the outcome")
	}
	if with&confirms != 0 {
		f.BoolVar(&c.yes, "yes", false, "Answer yes to every question")
	}
	if with&stale != 0 {
		f.BoolVar(&c.page.AllowStale, "stale", false, "Let any server answer, even one that lags behind the leader")
	}
}

var pageFlags = []string{"filter", "per-page", "page-token"}

func declarePage(f *command.Flags, page *api.QueryOptions) {
	f.StringVar(&page.NextToken, "page-token", "", "Start the list at this `token`, which the page before gave")
	f.Func("per-page", "List at most this `number` of rows", func(text string) error {
		_, err := fmt.Sscanf(text+"\n", "%d\n", &page.PerPage)
		return err
	})
}

// withFlags returns the Setup of a command that has the shared flags, and those that declare adds.
func withFlags(shared sharedFlags, declare setup) func(*command.Flags) command.Action {
	return func(f *command.Flags) command.Action {
		c := new(call)
		c.declare(f, shared)
		run := declare(f)
		return func(base *command.Call) error {
			if c.json && c.template != "" {
				return errors.New("use only one of -json and -t")
			}
			c.Call = base
			if base.Nomad != nil {
				c.api = base.Nomad.Client
			}
			return run(c)
		}
	}
}

// sharedOnly returns the Setup of a command that has no flags but the shared ones.
func sharedOnly(shared sharedFlags, run action) func(*command.Flags) command.Action {
	return withFlags(shared, func(*command.Flags) action { return run })
}

// exclusive refuses more than one of the named flags.
func exclusive(f *command.Flags, names ...string) error {
	given := slices.DeleteFunc(names, func(name string) bool {
		return !f.Given(name) || f.Lookup(name).Value.String() == "false"
	})
	if len(given) > 1 {
		return fmt.Errorf("-%s cannot be used with -%s", given[0], given[1])
	}
	return nil
}

// needs refuses the named flags unless met is true, since they would do nothing. what says what they need.
func needs(f *command.Flags, met bool, what string, names ...string) error {
	if i := slices.IndexFunc(names, func(name string) bool { return f.Given(name) }); i >= 0 && !met {
		return fmt.Errorf("-%s needs %s", names[i], what)
	}
	return nil
}
