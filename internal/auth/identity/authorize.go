package identity

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// maxAuthorizations is Consul's limit on one call of authorize.
const maxAuthorizations = 64

var authorizableResources = []acl.Resource{
	acl.ACL, acl.Agent, acl.Event, acl.Intention, acl.Key, acl.Keyring, acl.Mesh,
	acl.Node, acl.Operator, acl.Peering, acl.Query, acl.Service, acl.Session,
}

// An authorization asks whether the caller holds one permission.
type authorization struct {
	Resource acl.Resource
	Segment  string `json:",omitempty"`
	Access   acl.Access
	Allow    bool
}

func (q authorization) need() (acl.Need, error) {
	permission := q.Resource.To(q.Access)
	switch {
	case !slices.Contains(authorizableResources, q.Resource):
		return acl.Need{}, wire.BadRequest("Invalid Resource %.64s: use one of %v", acl.Quote(string(q.Resource)), authorizableResources)
	case permission == "key:write-prefix":
		return acl.KeyWrite.Over(acl.Tree, q.Segment), nil
	case q.Access != acl.Read && q.Access != acl.Write && permission != acl.KeyList:
		return acl.Need{}, wire.BadRequest("Invalid Access %.64s for %s: use read or write", acl.Quote(string(q.Access)), q.Resource)
	case !q.Resource.Named():
		return permission.Need(), nil
	}
	return permission.On(q.Segment), nil
}

func authorize(r *route.Request) (any, error) {
	if err := r.Identify(); err != nil {
		return nil, err
	}
	var questions []authorization
	if err := r.Decode(&questions); err != nil {
		return nil, err
	}
	if len(questions) > maxAuthorizations {
		return nil, wire.BadRequest("Refusing to process more than %d authorizations at once", maxAuthorizations)
	}
	answers := make([]authorization, len(questions))
	for i, q := range questions {
		need, err := q.need()
		if err != nil {
			return nil, err
		}
		q.Allow = r.Caller.Authorizer.Allows(need)
		answers[i] = q
	}
	return answers, nil
}
