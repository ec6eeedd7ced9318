package identity

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/lib/lru"
	"muster/internal/store"
)

// A workloadLogin records how a workload got its token from WorkloadMethod. It is not a part of
// the Token, because no field can be added to that while a secondary datacenter has an older server.
type workloadLogin struct {
	AccessorID string
	Builtin    bool // a built-in rule granted something, so the token has a Limit
	Attributes jwtauth.Attributes
}

var workloadLogins = store.NewTable("acl-workload-logins", func(l *workloadLogin) string { return l.AccessorID }).Since(store.Level2)

func init() {
	tokens.OnChangeSince(store.Level2, "31-workload-logins", func(tx *store.Tx, before, after *Token) {
		if after == nil {
			workloadLogins.Delete(tx, before.AccessorID)
		}
	})
	// A Limit depends on today's binding rules.
	methods.OnChangeSince(store.Level2, "20-rights", touchRights)
	bindings.OnChangeSince(store.Level2, "20-rights", touchRights)
}

// exempt returns the rights that operators' binding rules give to the workload that logged in for t.
// It reports false if no built-in rule granted t anything, so that there is nothing to limit.
func (t *Token) exempt(s *store.Snapshot, datacenter string) (_ Rights, limited bool) {
	m := methods.Get(s, t.AuthMethod)
	if m == nil {
		return Rights{}, true
	}
	var granted Token
	var kept []RuleSource
	login := workloadLogins.Get(s, t.AccessorID)
	if login == nil {
		login, kept = t.unrecordedLogin(s, datacenter, m)
	}
	if !login.Builtin {
		return Rights{}, false
	}
	for rule := range bindingsByMethod.Find(s, m.Name) {
		if rule.isBuiltin(m) || !rule.matches(m, login.Attributes) {
			continue
		}
		if more := granted; rule.grant(s, datacenter, &more, login.Attributes.Text) == nil {
			granted = more
		}
	}
	rights := granted.ownRights(s, datacenter)
	rights.Sources = sortSources(append(rights.Sources, kept...))
	// The rules name their policies and roles, so a change to any of those may matter.
	rights.Index = max(s.IndexOf(store.Exactly(loginTopic)), s.IndexOf(policies.Topic()), s.IndexOf(roles.Topic()))
	return rights, true
}

// unrecordedLogin reconstructs the login of a token that was made below level 2, of which a task's name is lost.
// granted are those of the token's rules that no built-in rule binds today and an operator's rule may. The second
// test keeps under the limit what a built-in rule bound before it was edited, or before its policy was renamed.
func (t *Token) unrecordedLogin(s *store.Snapshot, datacenter string, m *Method) (_ *workloadLogin, granted []RuleSource) {
	held := t.ownRights(s, datacenter).Sources
	w := Scheduler.Workload(s, t.AllocID)
	builtin, _ := offered(t.offers(s, datacenter, m, w))

	task := w
	task.IsTask = true
	forTasks, _ := offered(t.offers(s, datacenter, m, task))
	isTasks := func(source RuleSource) bool { return slices.Contains(forTasks, source) }
	if len(t.ServiceIdentities) > 0 && !slices.ContainsFunc(held, isTasks) {
		w.Service = t.ServiceIdentities[0].ServiceName
	} else {
		w = task
	}
	_, possible := offered(t.offers(s, datacenter, m, w))
	for _, source := range held {
		if !slices.Contains(builtin, source) && slices.Contains(possible, source) {
			granted = append(granted, source)
		}
	}
	return &workloadLogin{Builtin: m.Config.SchedulerKeys, Attributes: m.valuesOf(w).attributes()}, granted
}

// offers returns what the method's rules may grant to w, where a name that they derive is that of one of the token's identities.
func (t *Token) offers(s *store.Snapshot, datacenter string, m *Method, w Workload) []offer {
	offers := m.offers(s, datacenter, w, acl.Need{})
	for _, u := range t.uses() {
		offers = append(offers, m.offers(s, datacenter, w, acl.Need{Name: u.TemplateVariables.Name})...)
	}
	return offers
}

// maxSelectors is how many compiled selectors are remembered.
const maxSelectors = 4096

type selectorKey struct {
	rule, text string
	method     uint64 // its ModifyIndex
}

var selectors = lru.New[selectorKey, func(jwtauth.Attributes) bool](maxSelectors)

// matches reports whether the rule applies to a login. One that names what the method no longer maps lets nobody in.
func (b *Binding) matches(m *Method, attributes jwtauth.Attributes) bool {
	key := selectorKey{b.ID, b.Selector, m.ModifyIndex}
	selector, known := selectors.Get(key)
	if !known {
		selector, _ = b.selector(m)
		selectors.Put(key, selector, 1)
	}
	return selector != nil && selector(attributes)
}
