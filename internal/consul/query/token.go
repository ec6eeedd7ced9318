package query

import (
	"context"
	"errors"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/consul/catalog"
)

// TokenCaller resolves the query's Token, which must be set.
func (q *Query) TokenCaller(ctx context.Context, resolver guard.Resolver) (guard.Caller, error) {
	caller, err := resolver.Resolve(ctx, q.Token)
	if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
		unknown.Reason = "the token stored in prepared query " + q.ID + " does not work: " + unknown.Reason
	}
	return caller, err
}

// maxHidden is how many refused needs Visible returns.
const maxHidden = 8

// Visible filters instances in place to those that by may see. It also returns the first few needs that hid the others.
// mesh says that the instances were found by the service whose mesh traffic they take.
func Visible(instances []catalog.Instance, mesh bool, by guard.Caller) (visible []catalog.Instance, hidden []acl.Need) {
	visible = slices.DeleteFunc(instances, func(instance catalog.Instance) (hide bool) {
		node, service := instance.ReadNeeds()
		needs := append(make([]acl.Need, 0, 3), service, node)
		if mesh {
			needs = append(needs, instance.DestinationNeed())
		}
		for _, need := range needs {
			if by.Authorizer.Allows(need) {
				continue
			}
			hide = true
			if len(hidden) < maxHidden && !slices.Contains(hidden, need) {
				hidden = append(hidden, need)
			}
		}
		if !hide {
			by.RecordUse(needs...)
		}
		return hide
	})
	return visible, hidden
}
