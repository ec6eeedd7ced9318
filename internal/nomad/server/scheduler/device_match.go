package scheduler

import (
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/quantity"
	"muster/internal/nomad/jobspec"
)

// resolveDevice is resolve for the constraints and affinities of a device block.
func resolveDevice(target string, group *api.NodeDeviceResource, id string) (value string, found bool) {
	switch target {
	case jobspec.DeviceIDs:
		return id, true
	case jobspec.DeviceType:
		return group.Type, true
	case jobspec.DeviceVendor:
		return group.Vendor, true
	case jobspec.DeviceModel:
		return group.Name, true
	}
	name, isAttribute := strings.CutPrefix(target, jobspec.DeviceAttribute)
	if !isAttribute {
		return target, true
	}
	if attribute := group.Attributes[strings.TrimSuffix(name, "}")]; attribute != nil {
		return attribute.String(), true
	}
	return "", false
}

// holdsForDevice tests the condition on one device of a group.
func (c *condition) holdsForDevice(group *api.NodeDeviceResource, id string) bool {
	left, hasLeft := resolveDevice(c.left, group, id)
	right, hasRight := resolveDevice(c.right, group, id)
	if c.left == jobspec.DeviceIDs && (c.operator == api.ConstraintSetContains || c.operator == api.ConstraintSetContainsAll) {
		return slices.Contains(items(right), id) && hasDevices(group, items(right))
	}
	a, isQuantity := quantity.Parse(left)
	b, isQuantityToo := quantity.Parse(right)
	if operator, orders := orderOperators[c.operator]; orders && isQuantity && isQuantityToo && a.Unit+b.Unit != "" {
		order, alike := quantity.Compare(a, b)
		return alike && ordered(order, operator) || !alike && operator == "!="
	}
	// As text, "512 MiB" would be more than "2 gigs".
	if strings.ContainsAny(c.operator, "<>") && (isQuantity && a.Unit != "" || isQuantityToo && b.Unit != "") {
		return false
	}
	return c.holdsBetween(left, hasLeft, right, hasRight)
}

// orderOperators are the operators that compare quantities, each as ordered spells it.
var orderOperators = map[string]string{"=": "=", "==": "=", "is": "=", "!=": "!=", "not": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}

func hasDevices(group *api.NodeDeviceResource, ids []string) bool {
	return !slices.ContainsFunc(ids, func(id string) bool {
		return !slices.ContainsFunc(group.Instances, func(i *api.NodeDevice) bool { return i.ID == id })
	})
}
