// Package access holds a proxy's copy of one service's intentions, and decides connections and requests by it.
package access

import (
	"errors"
	"strings"
	"time"

	"muster/internal/mesh/jwt"
	"muster/internal/mesh/match"
)

// The agent's routes for a proxy that decides by itself.
const (
	IntentionsPath = "/v1/muster/agent/intentions/"
	RefusalsPath   = "/v1/muster/agent/refusals"
	// MaxRefusals is how many refusals a proxy keeps, and how many an agent accepts in one request.
	MaxRefusals = 1024
)

// A Permission allows or denies some of a source's requests.
type Permission struct {
	Action string
	HTTP   *match.HTTP      `json:",omitempty"`
	JWT    *jwt.Requirement `json:",omitempty"`
}

// The actions of a Permission.
const (
	Allow = "allow"
	Deny  = "deny"
)

// Compile checks the permission, and returns its matcher. That leans towards a refusal.
func (p Permission) Compile() (*match.Matcher, error) {
	switch {
	case p.Action != Allow && p.Action != Deny:
		return nil, errors.New("its Action must be set to 'allow' or 'deny'")
	case p.HTTP == nil && p.JWT == nil:
		return nil, errors.New("it needs HTTP or JWT")
	case p.HTTP != nil && len(p.HTTP.QueryParam) > 0:
		return nil, errors.New("only a route can match on QueryParam, since services read queries in different ways")
	}
	if err := p.JWT.Validate(); err != nil {
		return nil, err
	}
	if p.Action == Allow {
		return p.HTTP.Compile(match.Narrow)
	}
	return p.HTTP.Compile(match.Wide)
}

// Intentions are all that decides the connections and requests to one service.
type Intentions struct {
	TrustDomain    string
	AllowByDefault bool
	Rules          []Rule // the first that matches decides
	// JWT is what every request must meet, unless the permission that allows it has a requirement of its own.
	JWT       *jwt.Requirement        `json:",omitempty"`
	Providers map[string]jwt.Provider `json:",omitempty"`
}

// A Rule is an intention whose destination is known to match.
type Rule struct {
	Source      string // or "*"
	AnyCase     bool   // Source matches in any letter case
	Allow       bool
	Permissions []Permission `json:",omitempty"` // if there are any, Allow is false
	Name        string       // "web => db (deny)"
}

// find returns the place of the rule that decides for a source, or -1.
func (in *Intentions) find(source string) int {
	for i, r := range in.Rules {
		if r.Source == "*" || r.Source == source || r.AnyCase && strings.EqualFold(r.Source, source) {
			return i
		}
	}
	return -1
}

// DecideConnection reports whether a source may have a connection whose requests nobody looks at. It also returns the name of the intention that decided, if one did.
func (in *Intentions) DecideConnection(trustDomain, source string) (allowed bool, intention string) {
	if !strings.EqualFold(trustDomain, in.TrustDomain) {
		return false, ""
	}
	if i := in.find(source); i >= 0 {
		return in.Rules[i].Allow && in.JWT == nil, in.Rules[i].Name
	}
	return in.AllowByDefault && in.JWT == nil, ""
}

// A Refusal is a connection or a request that a proxy refused by its own copy of the intentions.
type Refusal struct {
	Source, Destination string
	Intention           string // empty if the default decided
	At                  time.Time

	// These are set for a request.
	Request string `json:",omitempty"` // its method and path
	Reading string `json:",omitempty"` // the reading of the path that was refused, if not the plain one
	Because string `json:",omitempty"`
	Cause   Cause  `json:",omitempty"`
}

// A Cause is the kind of reason for which a request was refused.
type Cause string

// The causes. The empty one is an intention's own Action, or the default.
const (
	ByPermission Cause = "permission"
	NoPermission Cause = "no-permission"
	ByToken      Cause = "jwt"
)

// A Report is the body of a request to RefusalsPath.
type Report struct{ Refusals []Refusal }

// A Receipt is its reply, with the ID in the decision log of each refusal.
type Receipt struct{ Decisions []string }
