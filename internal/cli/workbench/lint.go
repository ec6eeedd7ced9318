package workbench

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/cli/command"
)

func lintCommand() *command.Command {
	return &command.Command{
		Name:    "lint",
		Args:    "[FILE...]",
		Summary: "Find likely mistakes in policies",
		Help: `Each FILE is read on its own. With no FILE and no option that names something,
so is each policy of the cluster. Exits with 2 if there are findings.`,
		Examples: []string{"policies/*.hcl", "-accessor 6a12", "-ignore management admin.hcl", ""},
		Setup: func(f *command.Flags) command.Action {
			var whose selection
			whose.declare(f)
			f.StringVar(&whose.accessor, "accessor", "", "Read together the policies of the live token with this `ID`")
			names := f.List("policy", "Read the live policy with this `name`")
			together := f.Bool("together", false, "Read the files and named policies as one token would hold them")
			ignored := f.List("ignore", fmt.Sprintf("Leave out this `fault`, one of %s", analysis.Faults))
			asJSON := f.Format()
			return func(c *command.Call) error {
				for _, fault := range *ignored {
					if !slices.Contains(analysis.Faults, analysis.Fault(fault)) {
						return fmt.Errorf("unknown fault %q: want one of %s", fault, analysis.Faults)
					}
				}
				whose.files, whose.names = c.Args, *names
				sets, unread := whose.sets(c, *together)
				if len(sets) == 0 && unread != nil {
					return unread
				}
				findings := []analysis.Finding{}
				for _, set := range sets {
					findings = append(findings, analysis.Lint(set)...)
				}
				findings = slices.DeleteFunc(findings, func(f analysis.Finding) bool { return slices.Contains(*ignored, string(f.Fault)) })
				outcome := printResult(c, *asJSON, findings, len(findings) == 0, showFindings)
				return cmp.Or(unread, outcome)
			}
		},
	}
}

// sets returns the sets of policies to lint, and the errors of the policies that could not be read.
func (s selection) sets(c *command.Call, together bool) (sets []analysis.Set, unread error) {
	parts := []selection{s}
	if s.accessor == "" && len(s.files)+len(s.names) == 0 {
		return s.allLive(c)
	}
	if s.accessor == "" && !together {
		parts = nil
		for _, file := range s.files {
			parts = append(parts, selection{policyOptions: s.policyOptions, files: []string{file}})
		}
		for _, name := range s.names {
			parts = append(parts, selection{policyOptions: s.policyOptions, names: []string{name}})
		}
	}
	for _, part := range parts {
		if sub, err := part.open(c, false); err != nil {
			unread = errors.Join(unread, err)
		} else {
			sets = append(sets, sub.set)
		}
	}
	return sets, unread
}

func (s selection) allLive(c *command.Call) (sets []analysis.Set, unread error) {
	cl, err := connect(c, s.dialect == acl.Nomad, s.policyOptions)
	if err != nil {
		return nil, err
	}
	sources, err := cl.Policies("")
	if err != nil {
		return nil, err
	}
	allows, err := cl.allowsByDefault(s.policyOptions)
	if err != nil {
		return nil, err
	}
	for _, source := range sources {
		builtin := source.Dialect == acl.Consul && (source.Name == "global-management" || strings.HasPrefix(source.Name, "builtin/"))
		if builtin || s.dialect != "" && s.dialect != source.Dialect {
			continue
		}
		if policy, err := parseInPlaceOf(source, source.Name, source.Rules); err != nil {
			unread = errors.Join(unread, err)
		} else {
			sets = append(sets, analysis.NewSet(allows, policy))
		}
	}
	return sets, unread
}

func showFindings(c *command.Call, findings []analysis.Finding) {
	for _, f := range findings {
		c.Printf("%s:%d: %s: %s\n    problem: %s\n    remedy:  %s\n", f.Policy, f.Line, string(f.Fault), f.Rule, f.Problem, f.Remedy)
	}
	if len(findings) == 0 {
		c.Printf("No findings.\n")
	}
}
