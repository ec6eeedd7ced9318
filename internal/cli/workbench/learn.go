package workbench

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"time"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/auth/identity"
	"muster/internal/auth/usage"
	"muster/internal/cli/command"
)

// A learnResult is the result of learn: the least policy that covers one token's recorded use, and what the record lacks.
type learnResult struct {
	AccessorID, Description string
	First, Last             time.Time `json:",omitzero"`
	Complete                bool
	Gaps                    []string `json:",omitempty"`
	analysis.Learned
	Unused []analysis.Citation
}

func learnCommand() *command.Command {
	return &command.Command{
		Name:    "learn",
		Summary: "Write the least policy that covers what a token has done",
		Help: `Prints the policy, with the rules that the token never used as comments. Exits
with 2 if the record is incomplete. Without -accessor, lists when each token was last used.`,
		Examples: []string{"", "-accessor 6a12 > app.hcl", "-fold -accessor 6a12"},
		Setup: func(f *command.Flags) command.Action {
			var how policyOptions
			f.Func("dialect", "The API that the policy is to be written through, `consul|nomad` (default: the token's own)", how.setDialect)
			accessor := f.String("accessor", "", "The token's `ID`, or a unique start of it, or anonymous")
			fold := f.Bool("fold", false, "Take three or more sibling names for a prefix")
			asJSON := f.Format()
			return func(c *command.Call) error {
				cl, err := connectMuster(c, how.dialect == acl.Nomad, "what tokens do")
				switch {
				case err != nil:
					return err
				case how.dialect == acl.Legacy:
					return errors.New("the legacy dialect has no exact rules, so it cannot say least: use consul")
				case *accessor == "" && f.Given("fold", "accessor"):
					return errors.New("name the token with -accessor")
				case *accessor == "":
					var list []usage.LastUse
					if err := cl.get(usage.Prefix+"usage", &list); err != nil {
						return err
					}
					return printResult(c, *asJSON, list, true, showLastUse)
				}
				h, err := cl.token(*accessor)
				if err != nil {
					return err
				}
				l, err := cl.learn(h, *fold)
				if err != nil {
					return err
				}
				for _, gap := range l.Gaps {
					c.Warnf("Warning: the record is incomplete: %s.", gap)
				}
				dialect := cmp.Or(how.dialect, h.API.Dialect())
				return printResult(c, *asJSON, l, l.Complete, func(c *command.Call, l learnResult) { l.show(c, dialect) })
			}
		},
	}
}

func (cl *cluster) learn(h identity.Holder, fold bool) (learnResult, error) {
	var record usage.Record
	held, err := usage.Parser{}.Set(h)
	if err != nil {
		return learnResult{}, err
	}
	if err := cl.get(usage.Prefix+"usage/"+url.PathEscape(h.AccessorID), &record); err != nil {
		return learnResult{}, err
	}
	l := learnResult{AccessorID: h.AccessorID, Description: h.Description, First: record.First, Last: record.Last, Complete: record.Complete()}
	for _, need := range record.Beyond {
		l.Gaps = append(l.Gaps, "the token used more names than are kept, and the rest need "+analysis.SubjectOf(need).Words(need.Permission))
	}
	if record.Lost {
		l.Gaps = append(l.Gaps, "some use came faster than it could be stored, or had a name that is too long or no text")
	}
	if n := len(record.Silent); n > 0 {
		const maxNamed = 10
		l.Gaps = append(l.Gaps, fmt.Sprintf("%d agent(s) did not answer, and may have granted more: %q", n, record.Silent[:min(n, maxNamed)]))
	}
	l.Unused = analysis.Unused(held, record.Needs)
	l.Learned, err = analysis.Learn(held, record.Needs, fold)
	return l, err
}

func (l learnResult) show(c *command.Call, dialect acl.Dialect) {
	if l.Last.IsZero() {
		c.Printf("# The token %s has not been used.\n", l.AccessorID)
	} else {
		c.Printf("# The token %s was first used at %s, and last at %s.\n", l.AccessorID, l.First.Format(time.RFC3339), l.Last.Format(time.RFC3339))
	}
	for _, gap := range l.Gaps {
		c.Printf("# Incomplete: %s.\n", gap)
	}
	for _, rule := range l.Rules(dialect) {
		c.Printf("%s\n", rule)
	}
	for _, wider := range l.Wider {
		c.Warnf("Warning: this also allows %s, which the token's rules do not.", wider.Example.Words(wider.Permissions[0]))
	}
	if len(l.Unused) > 0 {
		c.Printf("\n# Its rules that decided none of the recorded use:\n")
	}
	for _, rule := range l.Unused {
		c.Printf("#   %s\n", cite(rule))
	}
}

func showLastUse(c *command.Call, list []usage.LastUse) {
	rows := [][]string{{"AccessorID", "Last used", "Description"}}
	for _, use := range list {
		last := "never"
		if !use.Last.IsZero() {
			last = use.Last.Format(time.RFC3339)
		}
		rows = append(rows, []string{use.AccessorID, last, cmp.Or(use.Description, "-")})
	}
	c.Table(2, rows)
}
