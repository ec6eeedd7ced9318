package query

import (
	"context"
	"errors"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/consul/catalog"
)

// TokenCaller returns the holder of the query's Token, which must be set.
func (q *Query) TokenCaller(ctx context.Context, resolver guard.Resolver) (guard.Caller, error) {
	holder, err := resolver.Resolve(ctx, q.Token)
	if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
		unknown.Reason = "the token stored in prepared query " + q.ID + " does not work: " + unknown.Reason
	}
	return holder, err
}

// maxHidden is how many refused needs Visible returns.
const maxHidden = 8

// Visible returns the instances that by may see, in place, and the first few needs that hid the others.
// mesh says that they were found by their destination.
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
			if hide = true; len(hidden) < maxHidden && !slices.Contains(hidden, need) {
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
