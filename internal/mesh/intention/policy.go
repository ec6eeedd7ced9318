// Package intention decides which services may connect to which, and serves the
// intentions one by one. They are stored as service-intentions config entries.
package intention

import (
	"cmp"
	"fmt"
	"strings"

	"muster/internal/mesh/access"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/jwt"
	"muster/internal/store"
)

// A rule is the part of an intention that decides.
type rule struct {
	Source, Destination string
	Action              entry.Action
	Permissions         []access.Permission `json:",omitempty" cbor:",omitempty" level:"2"` // in place of an Action
}

func ruleOf(destination string, s entry.Source) rule {
	return rule{s.Name, destination, s.Action, s.Permissions}
}

func (r rule) String() string {
	return fmt.Sprintf("%s => %s (%s)", r.Source, r.Destination, cmp.Or(r.Action, "by its permissions"))
}

// covers reports whether one of the rule's names stands for a service. Catalog
// look-ups ignore letter case, so a deny does too. ACLs do not, so WEB may belong
// to somebody other than web's owner, and an intention that can allow is for its own spelling only.
func (r rule) covers(name, service string) bool {
	return name == entry.Wildcard || name == service || r.Action == entry.Deny && strings.ToLower(name) == strings.ToLower(service) //nolint:staticcheck // the catalog's folding, which EqualFold is not
}

// compare puts first the rule that wins if both match.
func (r rule) compare(other rule) int {
	rank := func(r rule) int {
		if r.Action != entry.Deny {
			return 2 * entry.Precedence(r.Source, r.Destination)
		}
		return 2*entry.Precedence(r.Source, r.Destination) + 1
	}
	return cmp.Or(rank(other)-rank(r), strings.Compare(r.Destination, other.Destination), strings.Compare(r.Source, other.Source))
}

// A policy is all that it takes to authorize the connections to one service.
type policy struct {
	TrustDomain    string
	AllowByDefault bool
	Rules          []rule
	JWT            *jwt.Requirement        `json:",omitempty" cbor:",omitempty" level:"2"` // of the service's own entry
	Providers      map[string]jwt.Provider `json:",omitempty" cbor:",omitempty" level:"2"` // those that it and the Rules name
	kept           bool                    // the Rules are from before the servers lost their data; see keepLostRules
}

// keepLostRules is for a policy that replaces last on a client agent. Servers that have lost their data have another
// trust domain, and would allow all that the lost intentions denied. So the old rules stay until there are new ones.
func (p *policy) keepLostRules(last *policy) {
	replaced := p.TrustDomain != last.TrustDomain || last.kept
	if replaced && p.AllowByDefault && len(p.Rules) == 0 && len(last.Rules) > 0 {
		p.Rules = last.Rules
		p.JWT = last.JWT
		p.Providers = last.Providers
		p.kept = true
	}
}

func init() { store.ReadBy[policy](store.Clients) }

// entriesFor returns the entries whose intentions may apply to a destination.
func entriesFor(s *store.Snapshot, destination string) (found []*entry.Entry) {
	for e := range entry.Destinations(s, destination) {
		found = append(found, e)
	}
	if all := entry.ServiceIntentions.Get(s, entry.Wildcard); all != nil && destination != entry.Wildcard {
		found = append(found, all)
	}
	return found
}

// indexFor returns the index of the last change to what entriesFor returns.
func indexFor(s *store.Snapshot, destination string) uint64 {
	return max(s.IndexOf(entry.ServiceIntentions.TopicOf(destination)), s.IndexOf(entry.ServiceIntentions.TopicOf(entry.Wildcard)))
}

func rulesFor(s *store.Snapshot, destination string) (rules []rule) {
	for _, e := range entriesFor(s, destination) {
		for _, source := range e.Sources() {
			if r := ruleOf(e.Name, source); r.covers(r.Destination, destination) {
				rules = append(rules, r)
			}
		}
	}
	return rules
}

// policyFor returns a destination's policy, without its trust domain and default.
func policyFor(s *store.Snapshot, destination string) *policy {
	p := &policy{Rules: rulesFor(s, destination)}
	own := entry.ServiceIntentions.Get(s, destination)
	if own == nil {
		return p
	}
	p.JWT = own.Intentions.JWT
	p.Providers = map[string]jwt.Provider{}
	for _, name := range own.Intentions.Providers() {
		if e := entry.JWTProvider.Get(s, name); e != nil {
			p.Providers[name] = *e.JWTProvider
		}
	}
	return p
}

// decide reports whether a source may have a connection whose requests nobody looks at, and returns the rule that decided, or nil if the default did.
func (p *policy) decide(source string) (allowed bool, by *rule) {
	for i, r := range p.Rules {
		if r.covers(r.Source, source) && (by == nil || r.compare(*by) < 0) {
			by = &p.Rules[i]
		}
	}
	if by == nil {
		return p.AllowByDefault && p.JWT == nil, nil
	}
	return by.Action == entry.Allow && p.JWT == nil, by
}
