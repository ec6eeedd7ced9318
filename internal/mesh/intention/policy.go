// Package intention decides which services may connect to which, and serves the
// intentions one by one. They are stored as service-intentions config entries.
package intention

import (
	"cmp"
	"fmt"
	"strings"

	"muster/internal/mesh/entry"
	"muster/internal/store"
)

// A rule is the part of an intention that decides.
type rule struct {
	Source, Destination string
	Action              entry.Action
}

func (r rule) String() string { return fmt.Sprintf("%s => %s (%s)", r.Source, r.Destination, r.Action) }

// covers reports whether one of the rule's names stands for a service. Catalog
// look-ups ignore letter case, so a deny does too. ACLs do not, so WEB may belong
// to somebody other than web's owner, and an allow is for its own spelling only.
func (r rule) covers(name, service string) bool {
	return name == entry.Wildcard || name == service || r.Action != entry.Allow && strings.ToLower(name) == strings.ToLower(service) //nolint:staticcheck // the catalog's folding, which EqualFold is not
}

// compare puts first the rule that wins if both match.
func (r rule) compare(other rule) int {
	rank := func(r rule) int {
		if r.Action == entry.Allow {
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
	kept           bool // the Rules are from before the servers lost their data; see keepLostRules
}

// keepLostRules is for a policy that replaces last on a client agent. Servers that have lost their data have another
// trust domain, and would allow all that the lost intentions denied. So the old rules stay until there are new ones.
func (p *policy) keepLostRules(last *policy) {
	replaced := p.TrustDomain != last.TrustDomain || last.kept
	if replaced && p.AllowByDefault && len(p.Rules) == 0 && len(last.Rules) > 0 {
		p.Rules = last.Rules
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
			if r := (rule{source.Name, e.Name, source.Action}); r.covers(r.Destination, destination) {
				rules = append(rules, r)
			}
		}
	}
	return rules
}

// decide reports whether a source may connect, and returns the rule that decided, or nil if the default did.
func (p *policy) decide(source string) (allowed bool, by *rule) {
	for i, r := range p.Rules {
		if r.covers(r.Source, source) && (by == nil || r.compare(*by) < 0) {
			by = &p.Rules[i]
		}
	}
	if by == nil {
		return p.AllowByDefault, nil
	}
	return by.Action == entry.Allow, by
}
