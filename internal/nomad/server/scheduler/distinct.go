package scheduler

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/hashicorp/nomad/api"
)

// A distinctLimit is a distinct_hosts or distinct_property constraint.
type distinctLimit struct {
	*histogram
	limit int
	name  string
}

// distinctLimits returns the job's limits, which count all of its groups together, and then the group's own.
func (p *planner) distinctLimits(req *requirements) []distinctLimit {
	ofJob := p.limitsIn(req.spec.Constraints, "")
	ofGroup := p.limitsIn(req.ownConstraints(), *req.group.Name)
	return append(ofJob, ofGroup...)
}

func (p *planner) limitsIn(constraints []*api.Constraint, group string) (limits []distinctLimit) {
	for _, c := range constraints {
		switch {
		case c.Operand == api.ConstraintDistinctHosts && c.RTarget != "false":
			limits = append(limits, distinctLimit{p.histogram(nodeIDAttribute, group), 1, c.Operand})
		case c.Operand == api.ConstraintDistinctProperty:
			limit, _ := strconv.Atoi(c.RTarget)
			limit = cmp.Or(limit, 1)
			name := fmt.Sprintf("%s: %s allows %d", c.Operand, c.LTarget, limit)
			limits = append(limits, distinctLimit{p.histogram(c.LTarget, group), limit, name})
		}
	}
	return limits
}

// brokenLimit names the distinct_ constraint that one more allocation on c would break, or
// says why the one being placed cannot have its host volumes there, or returns "".
func (pl *placer) brokenLimit(c *candidate) string {
	for i, count := range c.limitCounts {
		if count == nil || *count >= pl.limits[i].limit {
			return pl.limits[i].name
		}
	}
	return pl.whyHostVolumesUnusable(c.host)
}
