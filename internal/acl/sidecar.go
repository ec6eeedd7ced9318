package acl

import "strings"

// SidecarSuffix makes a service's name into its sidecar's, and an instance's ID into its sidecar's.
const SidecarSuffix = "-sidecar-proxy"

// AsSidecar marks a need on a name such as web-sidecar-proxy as being for the sidecar of the service web.
// An exact rule for web then counts as a rule for the sidecar's name, unless a deny matches that name.
func (n Need) AsSidecar() Need {
	n.Sidecar = strings.HasSuffix(n.Name, SidecarSuffix)
	return n
}

// onParentService returns a sidecar's need as a need on the service that it is the sidecar of.
func (n Need) onParentService() Need {
	n.Name = strings.TrimSuffix(n.Name, SidecarSuffix)
	n.Sidecar = false
	if n.Scope == AnyCase { // registering a proxy makes a separate AnyCase check of its destination
		n.Scope = One
	}
	return n
}

func (a *Authorizer) decideSidecar(need Need) Decision {
	parent := a.Decide(need.onParentService())
	need.Sidecar = false
	own := a.Decide(need)
	if own.Allowed || !parent.Allowed || parent.Rule == nil || parent.Rule.Match != Exact || a.deniesService(need.Name) {
		return own
	}
	return parent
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

// Restate returns a refused need as its refusal should show it. Users do not write a sidecar's name,
// so the refusal names the parent service if a rule for that service is all that is lacking.
func (a *Authorizer) Restate(need Need) Need {
	if need.Sidecar && !a.Allows(need.onParentService()) && !a.deniesService(need.Name) {
		return need.onParentService()
	}
	return need
}

// sidecarNote says where a sidecar's name comes from, and why the parent service's rules do not cover it.
func (a *Authorizer) sidecarNote(need Need) string {
	service := Quote(need.onParentService().Name)
	note := "; that is the name of the sidecar of " + service + ", which "
	if a.deniesService(need.Name) {
		return note + "no rule for " + service + " covers while a deny matches the name"
	}
	return note + "only an exact rule for " + service + " would cover"
}
