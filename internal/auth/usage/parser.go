package usage

import (
	"fmt"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/auth/identity"
)

// A Parser reads each text of rules once.
type Parser map[identity.RuleSource]*acl.Policy

func (p Parser) parse(source identity.RuleSource) (*acl.Policy, error) {
	if policy := p[source]; policy != nil {
		return policy, nil
	}
	policy, err := source.Parse()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source.Source, err)
	}
	p[source] = policy
	return policy, nil
}

// Set compiles a holder's rights.
func (p Parser) Set(h identity.Holder) (analysis.Set, error) { return compile(h, p.parse) }

// A reader returns the same policy each time that it is given a source. Nil leaves the source out.
type reader func(identity.RuleSource) (*acl.Policy, error)

// parts reads a holder's own rules and, if it has a Limit, then the submitter's and the granted ones.
func parts(h identity.Holder, read reader) ([][]*acl.Policy, error) {
	lists := [][]identity.RuleSource{h.Sources}
	if h.Limit != nil {
		lists = append(lists, h.Limit.Sources, h.Limit.Granted)
	}
	policies := make([][]*acl.Policy, len(lists))
	for i, sources := range lists {
		for _, source := range sources {
			policy, err := read(source)
			if err != nil {
				return nil, err
			}
			if policy != nil {
				policies[i] = append(policies[i], policy)
			}
		}
	}
	return policies, nil
}

func compile(h identity.Holder, read reader) (analysis.Set, error) {
	if h.Unrestricted {
		return analysis.Set{Authorizer: acl.Unrestricted}, nil
	}
	policies, err := parts(h, read)
	if err != nil {
		return analysis.Set{}, err
	}
	if len(policies[0]) == 0 { // a fix is worded for a new policy of the holder's API
		policies[0] = append(policies[0], acl.Empty(h.API.Dialect()))
	}
	set := analysis.NewSet(h.AllowByDefault, policies[0]...)
	if h.Limit != nil {
		submitter := acl.Compile(h.AllowByDefault, policies[1]...)
		granted := acl.Compile(h.AllowByDefault, policies[2]...)
		set.Authorizer = set.LimitedBy(submitter, h.Limit.Submitter, granted)
	}
	return set, nil
}

// appendKey appends a cache key that is equal for all holders to which read gives the same policies.
func appendKey(key []byte, h identity.Holder, read reader) ([]byte, error) {
	lists, err := parts(h, read)
	for _, policies := range lists {
		for _, policy := range policies {
			key = fmt.Appendf(key, "%p", policy)
		}
		key = append(key, ';')
	}
	if h.Limit != nil {
		key = append(key, h.Limit.Submitter...)
	}
	return key, err
}
