package usage

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// Self is the token that a request runs as. It is zero when ACLs are off.
type Self struct {
	AccessorID string
	Anonymous  bool   `json:",omitempty"`
	Slot       string `json:",omitempty"`
}

func (handlers) self(r *route.Request) (any, error) {
	err := r.Identify()
	return Self{r.Caller.Accessor, r.Caller.Anonymous, r.Caller.Slot}, err
}

// An Answer is what a caller may know of one of its own needs.
type Answer struct {
	Allowed                 bool
	Because, ToAllow, AddTo string `json:",omitempty"`
}

func check(r *route.Request) (any, error) {
	var needs []acl.Need
	if err := r.Identify(); err != nil {
		return nil, err
	}
	if err := r.Decode(&needs); err != nil {
		return nil, err
	}
	if len(needs) > maxQuestions {
		return nil, wire.BadRequest("Too many needs: %d, limit %d", len(needs), maxQuestions)
	}
	answers := make([]Answer, len(needs))
	for i, need := range needs {
		if err := validate(need); err != nil {
			return nil, err
		}
		if (r.Caller.Anonymous || r.Caller.Slot != "") && revealsRuleNames(need) {
			return nil, wire.BadRequest("Send a token to ask about the names under a prefix: the answers would spell out rules")
		}
		whole := need
		whole.Permission = need.Permission.Whole()
		a := &answers[i]
		a.Allowed = r.Caller.Authorizer.Allows(need) || r.Caller.Authorizer.Allows(whole)
		if !a.Allowed {
			a.Because, a.ToAllow, a.AddTo = r.ExplainRefusal(need)
		}
	}
	return answers, nil
}

// revealsRuleNames reports whether the answer to need tells if some rule's name starts with a given text.
// key:write over a prefix does not count, since a recursive delete tells anybody the same.
func revealsRuleNames(need acl.Need) bool {
	prefix := need.Name
	if need.Permission.Resource() == acl.NomadVariables {
		prefix = need.Path
	}
	return prefix != "" && (need.Scope == acl.Somewhere || need.Scope == acl.Tree && need.Permission != acl.KeyWrite)
}

func validate(need acl.Need) error {
	switch {
	case !need.Permission.Known():
		return wire.BadRequest("Unknown Permission %.100s", acl.Quote(string(need.Permission)))
	case need.Scope > acl.Somewhere || need.Stored || need.Sidecar && need.Permission.Resource() != acl.Service:
		return wire.BadRequest("A need has a Scope from 0 to %d, no Stored, and Sidecar only on a service", acl.Somewhere)
	case !need.Permission.Resource().Named() && (need.Name != "" || need.Scope == acl.Tree || need.Scope == acl.Stem):
		return wire.BadRequest("%s is not granted by name: leave out Name and Scope", need.Permission)
	case len(need.Name)+len(need.Path) > maxNameBytes:
		return wire.BadRequest("A need's name is longer than %d bytes", maxNameBytes)
	}
	return nil
}
