package scheduler

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
)

const nodeIDAttribute = "${node.unique.id}"

// resolve returns what a constraint's attribute or value stands for on a node, and whether the node has it.
func resolve(target string, n *state.Node) (value string, found bool) {
	name, isVariable := strings.CutPrefix(target, "${")
	if !isVariable {
		return target, true
	}
	name = strings.TrimSuffix(name, "}")
	switch name {
	case "node.unique.id":
		return n.ID, true
	case "node.unique.name":
		return n.Name, true
	case "node.datacenter":
		return n.Datacenter, true
	case "node.class":
		return n.NodeClass, true
	case "node.pool":
		return n.NodePool, true
	}
	if key, ok := strings.CutPrefix(name, "attr."); ok {
		value, found = n.Attributes[key]
	} else if key, ok := strings.CutPrefix(name, "meta."); ok {
		value, found = n.Meta[key]
	}
	return value, found
}

// A condition is a constraint or an affinity, ready to be tested on many nodes.
type condition struct {
	left, operator, right string
	answers               map[[2]string]bool // caches the results of the operators that parse their operands
}

func (c *condition) String() string { return c.left + " " + c.operator + " " + c.right }

func (c *condition) holds(n *state.Node) bool {
	left, hasLeft := resolve(c.left, n)
	right, hasRight := resolve(c.right, n)
	return c.holdsBetween(left, hasLeft, right, hasRight)
}

func (c *condition) holdsBetween(left string, hasLeft bool, right string, hasRight bool) bool {
	switch c.operator {
	case api.ConstraintAttributeIsSet:
		return hasLeft
	case api.ConstraintAttributeIsNotSet:
		return !hasLeft
	case "=", "==", "is":
		return hasLeft && hasRight && left == right
	case "!=", "not":
		return hasLeft != hasRight || left != right
	}
	if !hasLeft || !hasRight {
		return false
	}
	answer, known := c.answers[[2]string{left, right}]
	if !known {
		answer = compare(left, c.operator, right)
		if c.answers == nil {
			c.answers = map[[2]string]bool{}
		}
		c.answers[[2]string{left, right}] = answer
	}
	return answer
}

func compare(left, operator, right string) bool {
	switch operator {
	case api.ConstraintRegex:
		matches, _ := regexp.MatchString(right, left)
		return matches
	case api.ConstraintVersion:
		have, err := version.NewVersion(left)
		want, badWant := version.NewConstraint(right)
		return err == nil && badWant == nil && want.Check(have)
	case api.ConstraintSemver:
		return semverHolds(left, right)
	case api.ConstraintSetContains, api.ConstraintSetContainsAll:
		return !slices.ContainsFunc(items(right), func(item string) bool { return !slices.Contains(items(left), item) })
	case api.ConstraintSetContainsAny:
		return slices.ContainsFunc(items(right), func(item string) bool { return slices.Contains(items(left), item) })
	}
	a, notNumber := strconv.ParseFloat(left, 64)
	b, notNumberEither := strconv.ParseFloat(right, 64)
	if notNumber == nil && notNumberEither == nil {
		return ordered(cmp.Compare(a, b), operator)
	}
	return ordered(strings.Compare(left, right), operator)
}

func items(list string) []string {
	all := strings.Split(list, ",")
	for i := range all {
		all[i] = strings.TrimSpace(all[i])
	}
	return all
}

func ordered(order int, operator string) bool {
	switch operator {
	case "<":
		return order < 0
	case "<=":
		return order <= 0
	case ">":
		return order > 0
	case ">=":
		return order >= 0
	case "!=":
		return order != 0
	}
	return order == 0 && (operator == "=" || operator == "")
}

// semverHolds orders pre-releases with the other versions, where go-version's constraints set them apart.
func semverHolds(have, constraints string) bool {
	v, err := version.NewSemver(have)
	return err == nil && !slices.ContainsFunc(items(constraints), func(constraint string) bool {
		number := strings.TrimLeft(constraint, "<>=! ")
		bound, err := version.NewSemver(number)
		return err != nil || !ordered(v.Compare(bound), strings.TrimSpace(strings.TrimSuffix(constraint, number)))
	})
}
