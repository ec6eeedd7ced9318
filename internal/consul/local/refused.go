package local

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"muster/internal/acl"
)

// A Refused is an entry that ACLs keep from being synced.
type Refused struct {
	Kind, ID         string // of a service or check
	Service          string // the service's name; empty for a node's check
	Reason, Decision string
	ToAllow          []string // what its token's rules lack
}

// Refused returns the entries that ACLs keep from being synced, services first, without filtering them
// for any caller. The checks of a refused service are left out.
func (r *Registry) Refused() (all []Refused) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, s := range r.services {
		if refusal, refused := errors.AsType[*Refusal](s.sync.failure); refused {
			all = append(all, refusal.forEntry("service", id, s.Row.Service, s.Row.WriteNeeds(nil)...))
		}
	}
	for id, chk := range r.checks {
		owner := r.services[chk.ServiceID]
		if refusal, refused := errors.AsType[*Refusal](chk.sync.failure); refused && (owner == nil || owner.sync.failure == nil) {
			service := ""
			if owner != nil {
				service = owner.Row.Service
			}
			all = append(all, refusal.forEntry("check", id, service, r.ownerNeed(acl.Write, chk.ServiceID)))
		}
	}
	slices.SortFunc(all, func(a, b Refused) int { return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.ID, b.ID)) })
	return all
}

// forEntry describes the refusal of one entry, with the rules from the server's explanation. The server
// gives no rules for the anonymous token or an unknown one, so for those it makes rules that grant needs.
func (f *Refusal) forEntry(kind, id, service string, needs ...acl.Need) Refused {
	var rules []string
	for line := range strings.SplitSeq(f.Explanation, "\n") {
		if rule, ok := strings.CutPrefix(line, "to allow: "); ok {
			rules = append(rules, rule)
		} else if place, ok := strings.CutPrefix(line, "add to: "); ok && rules != nil {
			rules[len(rules)-1] += " (add to " + place + ")"
		}
	}
	if rules == nil {
		for _, need := range needs {
			rules = append(rules, acl.Grant(new(acl.Authorizer).Restate(need)))
		}
	}
	return Refused{Kind: kind, ID: id, Service: service, Reason: f.Reason, Decision: f.Decision, ToAllow: slices.Compact(rules)}
}
