package analysis

import (
	"slices"
	"strings"

	"muster/internal/acl"
)

// minSiblings is how many names must share a parent prefix for Learn to fold them into that prefix.
const minSiblings = 3

// Learned is the least policy that covers some use, in each dialect that the use calls for.
type Learned struct {
	Consul, Nomad []string // rules, each on one line
	// Wider is what the rules allow and the token's do not. Only a glob can cause any.
	Wider []Change `json:",omitempty"`
}

// Rules returns the rules of both languages, as a policy of that dialect must spell them.
func (l Learned) Rules(dialect acl.Dialect) (rules []string) {
	for _, rule := range l.Consul {
		rules = append(rules, dialect.Embed(acl.Consul, rule))
	}
	for _, rule := range l.Nomad {
		rules = append(rules, dialect.Embed(acl.Nomad, rule))
	}
	return rules
}

// Learn returns the least rules for the uses that held still allows. With fold, it grants sibling names by their prefix.
func Learn(held Set, uses []acl.Need, fold bool) (Learned, error) {
	uses = slices.DeleteFunc(slices.Clone(uses), func(need acl.Need) bool { return !held.Allows(need) })
	wants := uses
	if fold {
		wants = slices.Concat(uses, commonPrefixes(uses))
	}
	learned, set, err := writeRules(held, wants)
	// The rules so far cover most needs that name nothing in particular. The rest get the narrowest name that will do.
	before := len(wants)
	for _, need := range uses {
		if err == nil && !set.Allows(need) {
			wants = append(wants, narrowed(held, need))
		}
	}
	if len(wants) > before {
		learned, set, err = writeRules(held, wants)
	}
	if err != nil || held.Authorizer == acl.Unrestricted {
		return learned, err
	}
	changes, err := Diff(held, set)
	learned.Wider = slices.DeleteFunc(changes, func(c Change) bool { return !c.Gained || c.Example.Sidecar })
	return learned, err
}

func writeRules(held Set, wants []acl.Need) (Learned, Set, error) {
	learned := Learned{Consul: consulRules(held, wants), Nomad: nomadRules(wants)}
	var policies []*acl.Policy
	for dialect, rules := range map[acl.Dialect][]string{acl.Consul: learned.Consul, acl.Nomad: learned.Nomad} {
		for chunk := range slices.Chunk(rules, 16) { // so that no text passes the size of a policy
			policy, err := acl.Parse(acl.Source{Kind: "policy", Name: "learned"}, dialect, strings.Join(chunk, "\n"))
			if err != nil {
				return learned, Set{}, err
			}
			policies = append(policies, policy)
		}
	}
	return learned, NewSet(false, policies...), nil
}

// narrowed returns a need on one name, for one access, that held allows and that implies need.
func narrowed(held Set, need acl.Need) acl.Need {
	rule := held.Decide(need).Rule
	need.Sidecar = false
	if need.Permission == acl.SeeNamespace {
		need.Permission = acl.ListJobs
		if rule != nil && !slices.Contains(rule.Grants, "list-jobs") {
			need.Permission = acl.NomadNamespace.To(rule.Grants[0])
		}
	}
	if need.Scope != acl.Somewhere {
		return need
	}
	need.Scope = acl.One
	concrete := func(name string) string { return strings.ReplaceAll(name, "*", "x") }
	switch resource := need.Permission.Resource(); {
	case resource == acl.NomadVariables:
		need.Path = "x"
		if rule != nil {
			need.Path = concrete(rule.Name)
		}
		if need.Name == "*" {
			need.Name = "default"
			for _, outer := range held.rules(acl.NomadNamespace) {
				if slices.Contains(outer.Paths, rule) {
					need.Name = concrete(outer.Name)
				}
			}
		}
	case resource.IsNomad() && held.Allows(need.Permission.On("default")):
		need.Name = "default"
	case resource.IsNomad():
		need.Name = concrete(rule.Name)
	case rule != nil && len(rule.Name) >= len(need.Name):
		need.Name = rule.Name
		if !held.Allows(need) {
			need.Scope = acl.Stem
		}
	case !held.Allows(need):
		need.Scope = acl.Stem
	}
	return need
}

// commonPrefixes returns a need on each shortest prefix under which uses name several children.
func commonPrefixes(uses []acl.Need) (prefixes []acl.Need) {
	children := map[acl.Need]map[string]bool{}
	for _, need := range uses {
		for parent, child := range parentPrefixes(need) {
			if children[parent] == nil {
				children[parent] = map[string]bool{}
			}
			children[parent][child] = true
		}
	}
	for _, need := range uses {
		for parent := range parentPrefixes(need) {
			if len(children[parent]) >= minSiblings {
				prefixes = append(prefixes, parent)
				break
			}
		}
	}
	return prefixes
}

// parentPrefixes yields each prefix of need's name that ends in a separator, shortest first, with the part that follows it.
func parentPrefixes(need acl.Need) func(yield func(parent acl.Need, child string) bool) {
	parent := acl.Need{Permission: need.Permission, Scope: acl.Tree}
	name := need.Name
	stem := &parent.Name // the field that takes each prefix
	separators := "-."
	switch need.Permission.Resource() {
	case acl.Key:
		separators = "/"
	case acl.NomadVariables:
		parent.Name = need.Name
		name = need.Path
		stem = &parent.Path
		separators = "/"
	}
	return func(yield func(acl.Need, string) bool) {
		for at := 0; need.Scope != acl.Somewhere && !need.Sidecar; {
			step := strings.IndexAny(name[at:], separators)
			if step < 0 {
				return
			}
			at += step + 1
			child := name[at:]
			if end := strings.IndexAny(child, separators); end >= 0 {
				child = child[:end]
			}
			*stem = name[:at]
			if !yield(parent, child) {
				return
			}
		}
	}
}

// Unused returns the granting rules of held that decide none of uses.
func Unused(held Set, uses []acl.Need) (unused []Citation) {
	used := map[Citation]bool{}
	for _, need := range uses {
		if decision := held.Decide(need); decision.Allowed {
			used[Cite(decision.Rule)] = true
		}
	}
	for _, policy := range held.Policies {
		for _, rule := range policy.Rules {
			for _, r := range append([]*acl.Rule{rule}, rule.Paths...) {
				if c := Cite(r); !r.Deny && len(r.Grants) > 0 && !used[c] {
					unused = append(unused, c)
					used[c] = true // a service rule and its intentions are listed once
				}
			}
		}
	}
	return unused
}
