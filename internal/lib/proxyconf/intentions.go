package proxyconf

import (
	"strings"
	"time"
)

// The agent's routes for a proxy that must decide while the agent is away.
const (
	IntentionsPath = "/v1/muster/agent/intentions/"
	RefusalsPath   = "/v1/muster/agent/refusals"
	// MaxRefusals is how many a proxy keeps, and an agent takes at once.
	MaxRefusals = 1024
)

// TokenNotYetSeen is in the 403 of an agent that would go on trusting a token without servers, had it seen that token before.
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

// Decide returns the verdict on a source, and the name of the intention behind it, if there is one.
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
