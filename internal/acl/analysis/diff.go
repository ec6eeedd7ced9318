package analysis

import (
	"cmp"
	"slices"

	"muster/internal/acl"
)

// A Change is what is gained or lost on all the names that the rule Old decided before, and the rule New decides now.
type Change struct {
	Gained      bool
	Permissions []acl.Permission
	Example     Subject // one of those names
	Old, New    Citation
}

// Diff returns all that after allows and before does not, and the reverse, losses first.
func Diff(before, after Set) ([]Change, error) {
	d := differ{before: before, after: after, index: map[changeKey]int{}}
	for _, resource := range acl.Resources() {
		questions, err := d.representativeNeeds(resource)
		if err != nil {
			return nil, err
		}
		for _, permission := range resource.Permissions() {
			for _, need := range questions {
				need.Permission = permission
				d.compare(need)
			}
		}
	}
	slices.SortStableFunc(d.changes, func(a, b Change) int { return cmp.Compare(boolToInt(a.Gained), boolToInt(b.Gained)) })
	return d.changes, nil
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

type differ struct {
	before, after Set
	changes       []Change
	index         map[changeKey]int // into changes
}

type changeKey struct {
	resource      acl.Resource
	gained        bool
	before, after Citation
}

func (d *differ) rules(resource acl.Resource) []*acl.Rule {
	return slices.Concat(d.before.rules(resource), d.after.rules(resource))
}

// representativeNeeds returns needs, without a permission, that stand for all those on resource.
func (d *differ) representativeNeeds(resource acl.Resource) (needs []acl.Need, _ error) {
	switch {
	case !resource.Named():
		return []acl.Need{{}}, nil
	case resource == acl.NomadVariables:
		return d.variableNeeds()
	case resource == acl.Intention:
		resource = acl.Service // intentions are set in service rules
	}
	rules := d.rules(resource)
	names, err := representativeNames(rules)
	for _, name := range names {
		needs = append(needs, acl.Need{Name: name})
	}
	for _, rule := range rules {
		if resource == acl.Service && rule.Match == acl.Exact {
			needs = append(needs, acl.Need{Name: rule.Name + acl.SidecarSuffix}.AsSidecar())
		}
	}
	return needs, err
}

func (d *differ) variableNeeds() (needs []acl.Need, _ error) {
	namespaces, err := representativeNames(d.rules(acl.NomadNamespace))
	if err != nil {
		return nil, err
	}
	for _, namespace := range namespaces {
		var rules []*acl.Rule
		for _, c := range slices.Concat(d.before.Candidates(acl.ReadJob.On(namespace)), d.after.Candidates(acl.ReadJob.On(namespace))) {
			rules = append(rules, c.Rule.Paths...)
		}
		paths, err := representativeNames(rules)
		if err != nil || len(needs) > maxSteps/16 {
			return nil, ErrTooComplex
		}
		for _, path := range paths {
			needs = append(needs, acl.Need{Name: namespace, Path: path})
		}
	}
	return needs, nil
}

func (d *differ) compare(need acl.Need) {
	if need.Sidecar && need.Permission.Resource() != acl.Service {
		return
	}
	was := d.before.Decide(orWhole(d.before.Authorizer, need))
	is := d.after.Decide(orWhole(d.after.Authorizer, need))
	if was.Allowed == is.Allowed {
		return
	}
	if need.Permission.Whole() != need.Permission {
		// A part that is gained or lost together with its whole is not listed.
		whole := need
		whole.Permission = need.Permission.Whole()
		if d.before.Allows(whole) != d.after.Allows(whole) {
			return
		}
	}
	key := changeKey{need.Permission.Resource(), is.Allowed, Cite(was.Rule), Cite(is.Rule)}
	i, known := d.index[key]
	if !known {
		i = len(d.changes)
		d.index[key] = i
		d.changes = append(d.changes, Change{Gained: is.Allowed, Example: SubjectOf(need), Old: key.before, New: key.after})
	}
	if c := &d.changes[i]; !slices.Contains(c.Permissions, need.Permission) {
		c.Permissions = append(c.Permissions, need.Permission)
	}
}
