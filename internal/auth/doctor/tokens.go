package doctor

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/auth/identity"
)

// effective returns the token in the first of slots that is filled, or else the anonymous one, if the agent has that.
func (f Facts) effective(slots ...identity.Slot) *identity.SlotStatus {
	for _, slot := range slots {
		if i := slices.IndexFunc(f.Slots, func(o identity.SlotStatus) bool { return o.Slot == slot }); i >= 0 {
			return &f.Slots[i]
		}
	}
	return f.Anonymous
}

func describe(token *identity.SlotStatus) string {
	switch {
	case token.Slot == "":
		return "the anonymous token"
	case token.AccessorID == "":
		return fmt.Sprintf("the token in the %s slot", token.Slot)
	}
	return fmt.Sprintf("the token in the %s slot (AccessorID %s)", token.Slot, token.AccessorID)
}

// replaceAdvice says how to change what is in a token's slot.
func replaceAdvice(token *identity.SlotStatus) string {
	if token.From == "config" {
		return fmt.Sprintf("change acl.tokens.%s and run `muster reload`", token.Slot)
	}
	return fmt.Sprintf("run `muster acl set-agent-token %s SECRET`", token.Slot)
}

// checkable reports whether there is a token and it could be looked up. If the look-up failed, it lists check as not made.
func (o *Outcome) checkable(check Check, token *identity.SlotStatus) bool {
	if token != nil && token.Unchecked != "" {
		o.skip(check, fmt.Sprintf("Could not look up %s: %s", describe(token), token.Unchecked))
		return false
	}
	return token != nil
}

func (o *Outcome) deadTokens(f Facts) {
	for _, token := range f.Slots {
		if o.checkable(DeadToken, &token) && token.Dead != "" {
			o.find(DeadToken, fmt.Sprintf("The agent holds %s, which does not work: %s.", describe(&token), token.Dead),
				fmt.Sprintf("Give the slot a live token's SecretID, or an empty one: %s.", replaceAdvice(&token)))
		}
	}
}

func (o *Outcome) dnsToken(f Facts) {
	token := f.effective(identity.DNSSlot, identity.DefaultSlot)
	if !f.ServesDNS || !o.checkable(DNSToken, token) {
		return
	}
	var unseen []string
	for _, permission := range []acl.Permission{acl.ServiceRead, acl.NodeRead} {
		if token.Dead == "" && !token.Authorizer.Allows(permission.Over(acl.Somewhere, "")) {
			unseen = append(unseen, "no "+string(permission.Resource()))
		}
	}
	fault := "may read " + strings.Join(unseen, " and ")
	if token.Dead != "" {
		fault = "does not work"
	} else if unseen == nil {
		return
	}
	o.find(DNSToken, fmt.Sprintf("DNS finds no service: it uses %s, which %s.", describe(token), fault),
		"Run `muster acl token create -templated-policy builtin/dns`, and on each agent `muster acl set-agent-token dns SECRET`. "+
			"To outlast a restart, put it in acl.tokens.dns or set acl.enable_token_persistence. Where DNS is not wanted, set ports.dns = -1.")
}

func (o *Outcome) stuck(f Facts) {
	for _, s := range f.Stuck {
		o.Findings = append(o.Findings, Finding{
			Check: StuckRegistration, Decision: s.Decision, Service: s.Service,
			Problem: fmt.Sprintf("ACLs refuse to sync the %s %.200q to the catalog: %s.", s.Kind, s.ID, s.Reason),
			Remedy: "Register it with a live token, and give that token: " + strings.Join(s.ToAllow, " ") +
				". The agent tries again within 75 s, and at once when a token slot changes.",
		})
	}
}
