package entry

import (
	"fmt"
	"slices"

	"muster/internal/api/wire"
	"muster/internal/mesh/chain"
	"muster/internal/store"
)

// This file refuses a write that would leave entries in conflict. It runs in Apply, so it must be deterministic.

// dependents finds the entries whose validity rests on a service's entries or, under providerKey, on a jwt-provider.
var dependents = store.NewIndex(entries, func(e *Entry) (keys []string) {
	switch {
	case slices.Contains(routingKinds, e.Kind):
		keys = append(e.leadsTo(), e.Name)
	case e.Ingress != nil:
		for _, l := range e.Ingress.Listeners {
			for _, s := range l.Services {
				keys = append(keys, s.Name)
			}
		}
	case e.Intentions != nil && e.Intentions.looksAtRequests():
		keys = []string{e.Name}
		for _, provider := range e.Intentions.Providers() {
			keys = append(keys, providerKey(provider))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
})

// providerKey cannot be a service's name, since it holds a slash.
func providerKey(name string) string { return string(JWTProvider) + "/" + name }

// checkConflicts refuses to write or delete e if some entry would then be in a conflict that it is not in now.
func checkConflicts(s *store.Snapshot, e *Entry, deleted bool) error {
	before, after := NewView(s), NewView(s)
	after.pending = []*Entry{e}
	after.deleted = deleted
	if !deleted {
		if err := after.conflictOf(e); err != nil {
			return wire.BadRequest("Invalid config entry: %v", err)
		}
	}
	for _, other := range affectedBy(e, before, after) {
		if other.Kind == e.Kind && other.Name == e.Name {
			continue
		}
		if err := after.conflictOf(other); err != nil && before.conflictOf(other) == nil {
			return wire.BadRequest("The change would break %s %q: %v", other.Kind, other.Name, err)
		}
	}
	return nil
}

// affectedBy returns the stored entries whose validity may change with e.
func affectedBy(e *Entry, before, after *View) (affected []*Entry) {
	s := before.state
	var keys []string
	switch {
	case e.Kind == ProxyDefaults && before.Service("").Protocol != after.Service("").Protocol:
		for _, kind := range append(slices.Clone(routingKinds), IngressGateway, ServiceIntentions) {
			affected = append(affected, kind.All(s)...)
		}
	case e.Kind == JWTProvider:
		keys = []string{providerKey(e.Name)}
	case e.Kind == ServiceDefaults || slices.Contains(routingKinds, e.Kind):
		keys = []string{e.Name}
	}
	seen := map[*Entry]bool{}
	for i := 0; i < len(keys); i++ {
		for other := range dependents.Find(s, keys[i]) {
			if seen[other] {
				continue
			}
			seen[other] = true
			affected = append(affected, other)
			if slices.Contains(routingKinds, other.Kind) {
				keys = append(keys, other.Name)
			}
		}
	}
	return affected
}

// conflictOf returns what keeps an entry from working with the others, or nil.
func (v *View) conflictOf(e *Entry) error {
	switch {
	case slices.Contains(routingKinds, e.Kind):
		_, err := chain.Compile(chain.Request{Service: e.Name}, v.Service)
		return err
	case e.Ingress != nil:
		return v.ingressConflict(e.Ingress)
	case e.Intentions != nil && e.Intentions.looksAtRequests():
		return v.intentionsConflict(e)
	}
	return nil
}

func (v *View) ingressConflict(in *Ingress) error {
	for _, l := range in.Listeners {
		for _, s := range l.Services {
			if protocol := v.Service(s.Name).Protocol; s.Name != Wildcard && protocol != l.Protocol {
				return fmt.Errorf("the listener on port %d is for %s, and the protocol of %q is %s: make the listener agree with its service-defaults", l.Port, l.Protocol, s.Name, protocol)
			}
		}
	}
	return nil
}

func (v *View) intentionsConflict(e *Entry) error {
	if protocol := v.Service(e.Name).Protocol; !chain.IsHTTP(protocol) {
		return fmt.Errorf("intentions with Permissions or JWT need the protocol http, http2 or grpc, and that of %q is %s: set Protocol in its service-defaults", e.Name, protocol)
	}
	for _, name := range e.Intentions.Providers() {
		if v.Get(JWTProvider, name) == nil {
			return fmt.Errorf("the intentions need the %s %q, which does not exist", JWTProvider, name)
		}
	}
	return nil
}

// Conflicts returns what keeps each of some entries from working with the rest, if there are no others.
func Conflicts(all []*Entry) (found []error) {
	v := NewView(store.New().Snapshot())
	v.pending = all
	for _, e := range all {
		if err := v.conflictOf(e); err != nil {
			found = append(found, fmt.Errorf("%s %q: %w", e.Kind, e.Name, err))
		}
	}
	return found
}
