package proxyconf

import (
	"strings"
	"time"
)

// The agent's routes for a proxy that must decide while the agent is away.
const (
	IntentionsPath = "/v1/muster/agent/intentions/"
	RefusalsPath   = "/v1/muster/agent/refusals"
	// MaxRefusals is how many refusals a proxy keeps, and how many an agent accepts in one request.
	MaxRefusals = 1024
)

// TokenNotYetSeen is part of the 403 from an agent that cannot reach the servers, and
// that would go on trusting the token if it had resolved that token since it started.
const TokenNotYetSeen = "but this agent has not seen the token since it started"

// Intentions are all that decides the connections to one service.
type Intentions struct {
	TrustDomain    string
	AllowByDefault bool
	Rules          []Rule // the first that matches decides
}

// A Rule is an intention whose destination is known to match.
type Rule struct {
	Source  string // or "*"
	AnyCase bool   // Source matches in any letter case
	Allow   bool
	Name    string // "web => db (deny)"
}

// Decide reports whether a source may connect, and returns the name of the intention that decided, if one did.
func (in *Intentions) Decide(trustDomain, source string) (allowed bool, intention string) {
	if !strings.EqualFold(trustDomain, in.TrustDomain) {
		return false, ""
	}
	lower := strings.ToLower(source)
	for _, r := range in.Rules {
		if r.Source == "*" || r.Source == source || r.AnyCase && strings.ToLower(r.Source) == lower {
			return r.Allow, r.Name
		}
	}
	return in.AllowByDefault, ""
}

// A Refusal is a connection that a proxy refused by its own copy of the intentions.
type Refusal struct {
	Source, Destination string
	Intention           string // empty if the default decided
	At                  time.Time
}
