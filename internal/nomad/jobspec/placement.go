package jobspec

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/nomad/api"
)

const maxPattern = 1024 // bytes in a regular expression, version constraint or schedule

func (p checker) placement(job *api.Job, constraints []*api.Constraint, affinities []*api.Affinity, spreads []*api.Spread) {
	for i, c := range constraints {
		p.nth("constraint", i).constraint(c)
	}
	if *job.Type == api.JobTypeSystem {
		p.need(len(affinities) == 0, "affinity", "is not for system jobs, which run on every node")
		p.need(len(spreads) == 0, "spread", "is not for system jobs, which run on every node")
	} else if onEveryNode(job) && len(affinities)+len(spreads) > 0 {
		p.warn("affinity and spread are ignored: a sysbatch job runs on every node")
	}
	for i, a := range affinities {
		at := p.nth("affinity", i)
		at.comparison(a.LTarget, a.Operand, a.RTarget)
		at.need(!strings.HasPrefix(a.Operand, "is_"), "operator", "%s is only for constraints", a.Operand)
		within(at, "weight", *a.Weight, -100, 100, "")
		at.need(*a.Weight != 0, "weight", "may not be 0")
	}
	for i, s := range spreads {
		p.nth("spread", i).spread(s)
	}
}

func (p checker) constraint(c *api.Constraint) {
	switch c.Operand {
	case api.ConstraintDistinctHosts:
		_, err := strconv.ParseBool(c.RTarget)
		p.need(c.RTarget == "" || err == nil, "value", "of distinct_hosts must be true or false, not %q", c.RTarget)
	case api.ConstraintDistinctProperty:
		p.need(c.LTarget != "", "attribute", "is missing")
		count, err := strconv.ParseInt(c.RTarget, 10, 32)
		p.need(c.RTarget == "" || err == nil && count > 0, "value", "of distinct_property must be a count from 1, not %q", c.RTarget)
	default:
		p.comparison(c.LTarget, c.Operand, c.RTarget)
	}
}

func (p checker) comparison(attribute, operator, operand string) {
	p.need(attribute != "", "attribute", "is missing")
	switch operator {
	case api.ConstraintAttributeIsSet, api.ConstraintAttributeIsNotSet:
		p.need(operand == "", "value", "makes no sense with %s", operator)
	case "=", "==", "is", "!=", "not", "<", "<=", ">", ">=",
		api.ConstraintSetContains, api.ConstraintSetContainsAll, api.ConstraintSetContainsAny:
		p.need(operand != "", "value", "is missing")
	case api.ConstraintRegex, api.ConstraintVersion, api.ConstraintSemver:
		var err error
		switch {
		case len(operand) > maxPattern:
			p.need(false, "value", "may have at most %d bytes", maxPattern)
		case operator == api.ConstraintRegex:
			_, err = regexp.Compile(operand)
		default:
			_, err = version.NewConstraint(operand)
			p.need(operator != api.ConstraintSemver || !strings.Contains(operand, "~>"), "value", "may not use ~> with semver; version has it")
		}
		p.need(err == nil, "value", "is not a valid %s: %v", operator, err)
	default:
		p.need(false, "operator", "%q is unknown", operator)
	}
}

func (p checker) spread(s *api.Spread) {
	p.need(s.Attribute != "", "attribute", "is missing")
	within(p, "weight", *s.Weight, 1, 100, "")
	values := nameSet{}
	total := 0
	for _, target := range s.SpreadTarget {
		if values[target.Value] {
			p.in("target", target.Value).fail("the target is given twice")
		}
		values[target.Value] = true
		total += int(target.Percent)
	}
	if total > 100 {
		p.fail("the targets add up to %d percent", total)
	}
}
