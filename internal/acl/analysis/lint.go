package analysis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
)

// A Fault is a kind of likely mistake.
type Fault string

// The faults.
const (
	ExactName   Fault = "exact-name"
	Duplicate   Fault = "duplicate"
	Shadowed    Fault = "shadowed"
	Redundant   Fault = "redundant"
	NoNodeRead  Fault = "no-node-read"
	NarrowsGlob Fault = "narrows-glob"
	Management  Fault = "management"
)

// Faults lists every Fault.
var Faults = []Fault{ExactName, Duplicate, Shadowed, Redundant, NoNodeRead, NarrowsGlob, Management}

// A Finding is one likely mistake.
type Finding struct {
	Fault Fault
	Citation
	Problem, Remedy string
}

// Lint looks for mistakes in policies that one token holds together.
func Lint(s Set) []Finding {
	l := linter{Set: s}
	for _, policy := range s.Policies {
		for _, rule := range policy.Rules {
			if rule.Resource == acl.Intention {
				continue
			}
			l.checkName(rule)
			l.checkOverlap(rule)
			l.checkManagement(rule)
			l.checkPaths(rule)
		}
	}
	l.checkNodeRead()
	slices.SortStableFunc(l.findings, func(a, b Finding) int { return cmp.Or(cmp.Compare(a.Policy, b.Policy), cmp.Compare(a.Line, b.Line)) })
	return l.findings
}

type linter struct {
	Set
	findings []Finding
}

func (l *linter) report(fault Fault, rule *acl.Rule, problem, remedy string) {
	l.findings = append(l.findings, Finding{fault, Cite(rule), problem, remedy})
}

// checkName finds a name that was probably meant as a prefix or a glob, and is not read as one.
func (l *linter) checkName(rule *acl.Rule) {
	if !rule.Resource.Named() {
		return
	}
	stem, _, starred := strings.Cut(rule.Name, "*")
	looksLikePrefix := rule.Match == acl.Exact && (stem == "" || strings.ContainsAny(stem[len(stem)-1:], "/-_."))
	meant := fmt.Sprintf("%s_prefix %s", rule.Resource, acl.Quote(stem))
	switch {
	case rule.Resource.IsNomad():
		if looksLikePrefix {
			l.report(ExactName, rule, "it matches the one name "+acl.Quote(rule.Name), "write "+acl.Quote(rule.Name+"*"))
		}
	case starred && rule.Policy.Dialect == acl.Legacy:
		l.report(ExactName, rule, "a * is an ordinary character in this dialect", "write "+acl.Quote(stem))
	case starred:
		l.report(ExactName, rule, "a * is an ordinary character in this dialect", "write "+meant)
	case looksLikePrefix && !slices.ContainsFunc(l.coveringRules(rule), func(r *acl.Rule) bool { return r.Match == acl.Prefix && r.Name == rule.Name }):
		l.report(ExactName, rule, "it matches the one name "+acl.Quote(rule.Name)+", and nothing that starts with it", "write "+meant)
	}
}

// coveringRules returns the rules that match every name that rule does, closest first. They include rule itself.
func (l *linter) coveringRules(rule *acl.Rule) (rules []*acl.Rule) {
	need := rule.Resource.To(acl.Read).On(rule.Name) // a glob's own text is matched by the wider globs alone
	if rule.Match == acl.Prefix {
		need.Scope = acl.Stem
	}
	for _, c := range l.Candidates(need) {
		rules = append(rules, c.Rule)
	}
	return rules
}

func sameName(a, b *acl.Rule) bool { return a.Name == b.Name && a.Match == b.Match }

// checkOverlap compares a rule with the others of its name, and with the wider ones that it replaces.
func (l *linter) checkOverlap(rule *acl.Rule) {
	var namesakes, wider []*acl.Rule
	for _, other := range l.coveringRules(rule) {
		if sameName(other, rule) {
			namesakes = append(namesakes, other)
		} else if namesakes != nil && (wider == nil || sameName(other, wider[0])) {
			wider = append(wider, other)
		}
	}
	if void := l.checkSameName(rule, namesakes); void {
		return
	}
	if wider == nil || namesakes[0] != rule || len(rule.Paths) > 0 && rule.Deny {
		return
	}
	own := grants(namesakes)
	replaced := grants(wider)
	lost := slices.DeleteFunc(slices.Clone(replaced), func(access acl.Access) bool { return slices.Contains(own, access) })
	switch {
	case rule.Resource.IsNomad() && !rule.Deny && len(lost) > 0:
		l.report(NarrowsGlob, rule, fmt.Sprintf("it replaces %s, and so takes away %s", wider[0], joined(lost)),
			"repeat what it is to keep, since a closer rule does not add to a wider one")
	case len(namesakes) == 1 && len(wider) == 1 && len(rule.Paths) == 0 && rule.Deny == wider[0].Deny && slices.Equal(own, replaced) &&
		intentions(rule) == intentions(wider[0]) && rule.Match != acl.Glob && rule.Policy == wider[0].Policy && !l.coversSidecar(rule, wider[0]):
		l.report(Redundant, rule, wider[0].String()+", says the same of these names", "remove it")
	}
}

// coversSidecar reports whether rule covers its service's sidecar where wider would not.
func (l *linter) coversSidecar(rule, wider *acl.Rule) bool {
	own := l.Decide(acl.ServiceRead.On(rule.Name + acl.SidecarSuffix))
	return rule.Resource == acl.Service && rule.Match == acl.Exact && own.Rule != wider
}

// checkSameName reports a rule that has no effect because of another with the same name.
func (l *linter) checkSameName(rule *acl.Rule, namesakes []*acl.Rule) (void bool) {
	for _, other := range namesakes[:max(slices.Index(namesakes, rule), 0)] { // those that outrank it
		switch {
		case other.Deny && !rule.Deny:
			l.report(Shadowed, rule, other.String()+", has the same name, and a deny wins", "remove one of the two")
		case other.Policy != rule.Policy: // policies that overlap are each still of use alone
			continue
		case other.Text == rule.Text:
			l.report(Duplicate, rule, fmt.Sprintf("it repeats line %d", other.Line), "remove it")
		case len(rule.Paths) == 0 && intentions(rule) == "" && slices.Equal(grants([]*acl.Rule{other, rule}), grants([]*acl.Rule{other})):
			l.report(Shadowed, rule, fmt.Sprintf("line %d has the same name and grants more, so this restricts nothing", other.Line), "remove one of the two")
		default:
			l.report(Duplicate, rule, fmt.Sprintf("line %d has the same name, and the two add up", other.Line), "merge them")
		}
		return true
	}
	return false
}

// checkPaths checks the variable rules inside a namespace rule.
func (l *linter) checkPaths(rule *acl.Rule) {
	first := map[string]*acl.Rule{}
	for _, path := range rule.Paths {
		if earlier := first[path.Name]; earlier != nil {
			l.report(Duplicate, path, fmt.Sprintf("line %d has the same path; the two add up, and a deny wins", earlier.Line), "merge them")
		} else {
			first[path.Name] = path
			l.checkName(path)
		}
	}
}

// grants returns what rules of one name grant together, sorted.
func grants(rules []*acl.Rule) (all []acl.Access) {
	for _, rule := range rules {
		if rule.Deny {
			return nil
		}
		all = append(all, rule.Grants...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// intentions returns the end of a service rule's text that sets its intentions, or "".
func intentions(rule *acl.Rule) string {
	if rule.Resource != acl.Service {
		return ""
	}
	_, stated, _ := strings.Cut(strings.TrimPrefix(rule.Text, rule.Head()), "intentions")
	return stated
}

func joined(accesses []acl.Access) string {
	words := make([]string, len(accesses))
	for i, access := range accesses {
		words[i] = string(access)
	}
	return strings.Join(words, ", ")
}

func (l *linter) checkManagement(rule *acl.Rule) {
	grants := func(p acl.Permission) bool {
		return l.Decide(p.On(rule.Name)) == acl.Decision{Allowed: true, Rule: rule}
	}
	switch {
	case rule.Resource == acl.ACL && grants(acl.ACLWrite):
		l.report(Management, rule, "it can read every secret and give itself any right", `grant acl = "read", or keep this policy for administrators`)
	case rule.Resource == acl.NomadOperator && grants(acl.SnapshotSave):
		l.report(Management, rule, "it can save a snapshot, which holds every token's secret", `grant policy = "read", or keep this policy for administrators`)
	case rule.Resource == acl.NomadNamespace && grants(acl.AllocNodeExec):
		l.report(Management, rule, "alloc-node-exec runs commands on a node with no isolation, where the agent's files can be read", "grant alloc-exec alone")
	}
}

// checkNodeRead finds a policy that reads services but no node, and so discovers nothing. A policy that only registers services needs no node.
func (l *linter) checkNodeRead() {
	if l.Allows(acl.NodeRead.Over(acl.Somewhere, "")) {
		return
	}
	for _, rule := range l.rules(acl.Service) {
		if !rule.Deny && !slices.Contains(rule.Grants, acl.Write) && intentions(rule) == "" {
			lacking := `node_prefix "" { policy = "read" }`
			if rule.Policy.Dialect == acl.Legacy {
				lacking = `node "" { policy = "read" }`
			}
			remedy := "add " + rule.Policy.FormatRules(acl.Consul, lacking)
			l.report(NoNodeRead, rule, "an instance shows only if its node may be read too, so look-ups and DNS come back empty", remedy)
			return
		}
	}
}
