package intention

import (
	"fmt"
	"net/url"
	"slices"

	"muster/internal/mesh/access"
	"muster/internal/mesh/entry"
)

// A Verdict is what the intentions do to one source's traffic, whatever its requests are.
type Verdict struct {
	// Allowed says that some of it passes.
	Allowed bool
	// Intention is the one that decides, and is empty if the default does.
	Intention string
	// Permissions counts that intention's permissions, and NeedsJWT says that a request must carry a token.
	// With either, only a proxy that reads each request lets any through.
	Permissions int
	NeedsJWT    bool
	// Because and ToAllow are as in the decision log. They are set unless Allowed.
	Because, ToAllow string
}

// Explain reads a destination's intentions with get, which decodes a path's JSON, and decides for a source.
// allowByDefault is the agent's default. Both names must be valid service names.
func Explain(get func(path string, out any) error, source, destination string, allowByDefault bool) (Verdict, error) {
	p := new(policy)
	if err := get(policyPath+url.PathEscape(destination), p); err != nil {
		return Verdict{}, err
	}
	byDefault := p.AllowByDefault && allowByDefault
	_, by := p.decide(source)
	v := Verdict{NeedsJWT: p.JWT != nil}
	switch {
	case by == nil:
		v.Allowed = byDefault
		v.Because = becauseOfDefault(source, destination)
	case len(by.Permissions) > 0:
		v.Allowed = allowsSomeRequest(by.Permissions, byDefault)
		v.Permissions = len(by.Permissions)
		v.Because = "none of its permissions can allow a request"
	default:
		v.Allowed = by.Action == entry.Allow
		v.Because = becauseOfDeny(by)
	}
	if by != nil {
		v.Intention = by.String()
	}
	if v.Allowed {
		v.Because = ""
	} else {
		v.ToAllow = commandsToAllow(p, source, destination)
	}
	return v, nil
}

func becauseOfDefault(source, destination string) string {
	return fmt.Sprintf("no intention matches %s => %s, and the default is deny", source, destination)
}

func becauseOfDeny(by *rule) string {
	return fmt.Sprintf("a deny has the highest precedence (%d) of the intentions that match", entry.Precedence(by.Source, by.Destination))
}

// allowsSomeRequest reports whether an allow, or the default, comes before any permission that denies every path.
func allowsSomeRequest(permissions []access.Permission, byDefault bool) bool {
	deciding := slices.IndexFunc(permissions, func(p access.Permission) bool {
		everyRequest := p.JWT == nil && p.HTTP != nil && p.HTTP.PathPrefix == "/" && len(p.HTTP.Methods)+len(p.HTTP.Header) == 0
		return p.Action == access.Allow || everyRequest
	})
	if deciding < 0 {
		return byDefault
	}
	return permissions[deciding].Action == access.Allow
}
