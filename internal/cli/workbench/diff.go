package workbench

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/auth/identity"
	"muster/internal/auth/usage"
	"muster/internal/cli/command"
)

// A comparison is the result of diff.
type comparison struct {
	Equal   bool
	Changes []analysis.Change
	Policy  string         `json:",omitempty"`
	Tokens  []usage.Impact `json:",omitempty"` // the tokens that hold Policy
}

func diffCommand() *command.Command {
	return &command.Command{
		Name:    "diff",
		Args:    "[OLD] NEW",
		Summary: "Show what a change of policy gains, loses and would break",
		Help: `OLD and NEW are files, or - for standard input. With -policy, OLD defaults to the live
policy, and each token that holds it has its recorded use judged by NEW. Nothing is changed.
Exits with 0 if both allow the same and nothing would break, and with 2 if not.`,
		Examples: []string{"old.hcl new.hcl", "-policy app new.hcl", "-dialect legacy legacy.hcl translated.hcl"},
		Setup: func(f *command.Flags) command.Action {
			var older, newer policyOptions
			older.declare(f)
			f.Func("new-dialect", "The `dialect` of NEW, if it is not that of OLD", newer.setDialect)
			name := f.String("policy", "", "The `name` of the live policy that NEW is to replace")
			asJSON := f.Format()
			return func(c *command.Call) error {
				if len(c.Args) == 1 && *name == "" {
					return errors.New("give two files, or one and -policy NAME")
				}
				result, err := diff(c, *name, older, newer.dialect)
				if err != nil {
					return err
				}
				breaks := slices.ContainsFunc(result.Tokens, func(t usage.Impact) bool { return t.Count > 0 })
				return printResult(c, *asJSON, result, result.Equal && !breaks, showComparison)
			}
		},
	}
}

func diff(c *command.Call, name string, how policyOptions, newDialect acl.Dialect) (result comparison, _ error) {
	path := c.Args[len(c.Args)-1]
	text, err := readFile(c, path)
	if err != nil {
		return result, err
	}
	after, err := parsePolicy(path, text, cmp.Or(newDialect, how.dialect))
	if err != nil && newDialect == "" && how.dialect == acl.Legacy && strings.Contains(err.Error(), "_prefix") {
		c.Warnf("Note: %s has _prefix rules, so it is read as a current policy.", path)
		after, err = parsePolicy(path, text, acl.Consul)
	}
	var before *acl.Policy
	if err == nil && len(c.Args) == 2 {
		before, err = readPolicy(c, c.Arg(0), how.dialect)
	}
	if err != nil {
		return result, err
	}
	allows := how.allows()
	result.Policy = name
	if name != "" {
		cl, err := connect(c, after.Dialect == acl.Nomad, how)
		if err != nil {
			return result, err
		}
		live, err := cl.replacedBy(after, name, cmp.Or(newDialect, how.dialect))
		if err == nil {
			after, err = parseInPlaceOf(live, path, text)
		}
		if err == nil && before == nil {
			before, err = parseInPlaceOf(live, name, live.Rules)
		}
		if err == nil {
			allows, err = cl.allowsByDefault(how)
		}
		if err == nil {
			result.Tokens, err = cl.impact(live, text)
		}
		if err != nil {
			return result, err
		}
	}
	changes, err := analysis.Diff(analysis.NewSet(allows, before), analysis.NewSet(allows, after))
	result.Changes = append([]analysis.Change{}, changes...)
	result.Equal = len(changes) == 0
	return result, err
}

// replacedBy returns the live policy that file is to replace. If both APIs have a policy of that name, the given dialect tells
// which is meant. Without one, the file must hold the rules of only one API.
func (cl *cluster) replacedBy(file *acl.Policy, name string, given acl.Dialect) (identity.RuleSource, error) {
	if file.Dialect == acl.Legacy {
		return identity.RuleSource{}, errors.New(`a live policy cannot hold legacy rules: "translate" rewrites them`)
	}
	named, err := cl.Policies(name)
	switch {
	case err != nil:
		return identity.RuleSource{}, err
	case given == "" && (len(named) < 2 || len(file.Rules) == 0):
		return cl.policy(name, "")
	case given == "" && file.Mixed > 0:
		return identity.RuleSource{}, fmt.Errorf("both APIs have a policy named %q, and either could take these rules: say which with -dialect", name)
	}
	return cl.policy(name, file.Dialect)
}

// impact returns the tokens that hold a live policy, with the recorded uses that the new rules would refuse. A real Consul or
// Nomad records no use, so there it only names the tokens.
func (cl *cluster) impact(live identity.RuleSource, rules string) (impacts []usage.Impact, _ error) {
	if cl.foreign == nil {
		err := cl.put(usage.Prefix+"impact", usage.Proposal{Dialect: live.Dialect, Name: live.Name, Rules: rules}, &impacts)
		return impacts, err
	}
	holders, err := cl.foreign.Holders()
	for _, h := range holders {
		if slices.Contains(h.Sources, live) {
			impacts = append(impacts, usage.Impact{AccessorID: h.AccessorID, Description: h.Description})
		}
	}
	return impacts, err
}

func showComparison(c *command.Call, result comparison) {
	if result.Equal {
		c.Printf("Both allow the same.\n")
	}
	for _, change := range result.Changes {
		var permissions []string
		for _, permission := range change.Permissions {
			permissions = append(permissions, string(permission))
		}
		example := strings.TrimPrefix(change.Example.Words(change.Permissions[0]), permissions[0])
		if example != "" {
			example = ", for example" + example
		}
		verb := "- loses"
		if change.Gained {
			verb = "+ gains"
		}
		c.Printf("%s %s%s\n", verb, strings.Join(permissions, ", "), example)
		c.Printf("    before: %s\n    after:  %s\n", cite(change.Old), cite(change.New))
	}
	if result.Policy != "" {
		c.Printf("\nHolders of the policy %q: %d\n", result.Policy, len(result.Tokens))
	}
	for _, t := range result.Tokens {
		state := "none of its recorded use would break"
		if !t.Recorded {
			state = "no use of it is on record"
		} else if t.Count > 0 {
			state = fmt.Sprintf("%d of its recorded uses would break", t.Count)
		}
		if t.Recorded && !t.Complete {
			state += ", but the record is incomplete"
		}
		c.Printf("  %s %q: %s\n", cmp.Or(t.AccessorID, "-"), t.Description, state)
		for _, v := range t.Broken {
			c.Printf("    %s\n", v.Words(v.Permission))
		}
	}
}
