package acl

import "strings"

// SidecarSuffix makes a service's name into its sidecar's, and an instance's ID into its sidecar's.
const SidecarSuffix = "-sidecar-proxy"

// AsSidecar returns n, a need on a service's name, for an entry that is the
// sidecar of the service that this name is derived from. An exact rule for
// that service then stands in for a rule on the name, unless a deny matches it.
func (n Need) AsSidecar() Need {
	n.Sidecar = strings.HasSuffix(n.Name, SidecarSuffix)
	return n
}

// onParentService returns a sidecar's need as a need on the service that it fronts.
func (n Need) onParentService() Need {
	n.Name, n.Sidecar = strings.TrimSuffix(n.Name, SidecarSuffix), false
	if n.Scope == AnyCase { // registering a proxy asks that of its destination separately
		n.Scope = One
	}
	return n
}

func (a *Authorizer) decideSidecar(need Need) Decision {
	through := a.Decide(need.onParentService())
	need.Sidecar = false
	own := a.Decide(need)
	if own.Allowed || !through.Allowed || through.Rule == nil || through.Rule.Match != Exact || a.deniesService(need.Name) {
		return own
	}
	return through
}

// deniesService reports whether any deny matches name in any letter case, even one that a narrower rule outranks.
func (a *Authorizer) deniesService(name string) bool {
	m := a.folded[Service]
	if m == nil {
		return false
	}
	name = strings.ToLower(name)
	denies := func(g *group) bool { return g != nil && g.denies() }
	for _, n := range m.lengths {
		if n <= len(name) && denies(m.prefixes[name[:n]]) {
			return true
		}
	}
	return denies(m.exact[name])
}

// Restate returns a refused need as its refusal should put it. Nobody typed a
// sidecar's name, so it speaks of the fronted service if a rule for that is all that is lacking.
func (a *Authorizer) Restate(need Need) Need {
	if need.Sidecar && !a.Allows(need.onParentService()) && !a.deniesService(need.Name) {
		return need.onParentService()
	}
	return need
}

// sidecarNote says where a sidecar's name comes from, and why the fronted service's rules do not reach it.
func (a *Authorizer) sidecarNote(need Need) string {
	service := Quote(need.onParentService().Name)
	note := "; that is the name of the sidecar of " + service + ", which "
	if a.deniesService(need.Name) {
		return note + "no rule for " + service + " covers while a deny matches the name"
	}
	return note + "only an exact rule for " + service + " would cover"
}
