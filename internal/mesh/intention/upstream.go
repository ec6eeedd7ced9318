package intention

import (
	"muster/internal/mesh/entry"
	"muster/internal/store"
)

// RefusesUpstream reports whether intentions refuse all that source sends to an upstream, and returns the commands that would allow it.
// It reports false if the answer depends on the request, or if config entries may send the traffic to another service.
func RefusesUpstream(s *store.Snapshot, allowByDefault bool, source, upstream string) (refused bool, toAllow string) {
	resolver := entry.ServiceResolver.Get(s, upstream)
	redirected := resolver != nil && resolver.Resolver.Redirect != nil
	if redirected || entry.ServiceRouter.Get(s, upstream) != nil || entry.ServiceSplitter.Get(s, upstream) != nil {
		return false, ""
	}
	p := policyFor(s, upstream)
	_, by := p.decide(source)
	if by == nil && !allowByDefault || by != nil && by.Action == entry.Deny {
		return true, commandsToAllow(p, source, upstream)
	}
	return false, ""
}
