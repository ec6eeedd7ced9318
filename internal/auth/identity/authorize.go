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

// An authorization asks whether the caller holds one permission. The reply sets Allow.
type authorization struct {
	Resource acl.Resource
	Segment  string `json:",omitempty"`
	Access   acl.Access
	Allow    bool
}

func (a authorization) need() (acl.Need, error) {
	permission := a.Resource.To(a.Access)
	switch {
	case !slices.Contains(authorizableResources, a.Resource):
		return acl.Need{}, wire.BadRequest("Invalid Resource %.64s: use one of %v", acl.Quote(string(a.Resource)), authorizableResources)
	case permission == "key:write-prefix":
		return acl.KeyWrite.Over(acl.Tree, a.Segment), nil
	case a.Access != acl.Read && a.Access != acl.Write && permission != acl.KeyList:
		return acl.Need{}, wire.BadRequest("Invalid Access %.64s for %s: use read or write", acl.Quote(string(a.Access)), a.Resource)
	case !a.Resource.Named():
		return permission.Need(), nil
	}
	return permission.On(a.Segment), nil
}

func authorize(r *route.Request) (any, error) {
	if err := r.Identify(); err != nil {
		return nil, err
	}
	var asked []authorization
	if err := r.Decode(&asked); err != nil {
		return nil, err
	}
	if len(asked) > maxAuthorizations {
		return nil, wire.BadRequest("Refusing to process more than %d authorizations at once", maxAuthorizations)
	}
	answers := make([]authorization, len(asked))
	for i, a := range asked {
		need, err := a.need()
		if err != nil {
			return nil, err
		}
		a.Allow = r.Caller.Authorizer.Allows(need)
		answers[i] = a
	}
	return answers, nil
}
