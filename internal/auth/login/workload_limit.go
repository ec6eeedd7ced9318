package login

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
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
	identity.Tokens.OnChangeSince(store.Level2, "31-workload-logins", func(tx *store.Tx, before, after *identity.Token) {
		if after == nil {
			workloadLogins.Delete(tx, before.AccessorID)
		}
	})
	// A Limit depends on today's binding rules.
	methods.OnChangeSince(store.Level2, "20-rights", identity.TouchRights)
	bindingRules.OnChangeSince(store.Level2, "20-rights", identity.TouchRights)
}

// A Lookup answers identity's questions about logins. It implements identity.Logins.
type Lookup struct{ Scheduler Scheduler }

// HasBindingRule implements identity.Logins.
func (Lookup) HasBindingRule(s *store.Snapshot, id string) bool {
	return bindingRules.Get(s, id) != nil
}

// Limit implements identity.Logins.
func (l Lookup) Limit(s *store.Snapshot, t *identity.Token, datacenter string) (*identity.Limit, uint64) {
	if t.AllocID == "" || t.AuthMethod != WorkloadMethod {
		return nil, 0
	}
	submitter := submitterOf(s, l.Scheduler, t.AllocID)
	if submitter == nil {
		return nil, 0
	}
	held := submitter.Rights(s)
	if held.ManagesACLs() {
		return nil, held.Index
	}
	exempt, limited := l.exemptRights(s, t, datacenter)
	if !limited {
		return nil, 0
	}
	return &identity.Limit{Submitter: submitter.String(), Sources: held.Sources, Granted: exempt.Sources}, max(held.Index, exempt.Index)
}

// exemptRights returns the rights that operators' binding rules give to the workload that logged in for t.
// It reports false if no built-in rule granted t anything, so that there is nothing to limit.
func (l Lookup) exemptRights(s *store.Snapshot, t *identity.Token, datacenter string) (_ identity.Rights, limited bool) {
	m := methods.Get(s, t.AuthMethod)
	if m == nil {
		return identity.Rights{}, true
	}
	var granted identity.Token
	var kept []identity.RuleSource
	record := workloadLogins.Get(s, t.AccessorID)
	if record == nil {
		record, kept = l.unrecordedLogin(s, t, datacenter, m)
	}
	if !record.Builtin {
		return identity.Rights{}, false
	}
	for rule := range rulesByMethod.Find(s, m.Name) {
		if rule.isBuiltin(m) || !rule.matches(m, record.Attributes) {
			continue
		}
		more := granted // a copy, so that a rule which fails adds nothing
		if err := rule.grant(s, datacenter, &more, record.Attributes.Text); err == nil {
			granted = more
		}
	}
	rights := granted.OwnRights(s, datacenter)
	rights.Sources = identity.SortSources(append(rights.Sources, kept...))
	// The rules name their policies and roles, so a change to any of those may matter.
	rights.Index = max(s.IndexOf(store.Exactly(loginTopic)), s.IndexOf(identity.Policies.Topic()), s.IndexOf(identity.Roles.Topic()))
	return rights, true
}

// unrecordedLogin reconstructs the login of a token that was made below level 2. The name of its task is lost.
// granted are the token's rules that no built-in binding rule grants today, and that an operator's binding rule may grant.
// The second condition keeps under the limit what a built-in rule granted before it was edited, or before its policy was renamed.
func (l Lookup) unrecordedLogin(s *store.Snapshot, t *identity.Token, datacenter string, m *Method) (_ *workloadLogin, granted []identity.RuleSource) {
	held := t.OwnRights(s, datacenter).Sources
	w := l.Scheduler.WorkloadOf(s, t.AllocID)
	builtin, _ := splitSources(m.possibleGrantsForToken(s, datacenter, t, w))

	task := w
	task.IsTask = true
	forTasks, _ := splitSources(m.possibleGrantsForToken(s, datacenter, t, task))
	isTasks := func(source identity.RuleSource) bool { return slices.Contains(forTasks, source) }
	if len(t.ServiceIdentities) > 0 && !slices.ContainsFunc(held, isTasks) {
		w.Service = t.ServiceIdentities[0].ServiceName
	} else {
		w = task
	}
	_, possible := splitSources(m.possibleGrantsForToken(s, datacenter, t, w))
	for _, source := range held {
		if !slices.Contains(builtin, source) && slices.Contains(possible, source) {
			granted = append(granted, source)
		}
	}
	return &workloadLogin{Builtin: m.Config.SchedulerKeys, Attributes: m.attributesOf(w).attributes()}, granted
}

// possibleGrantsForToken returns what the auth method's rules may grant to w.
// Where a rule derives a name from an unknown claim, it tries the names of t's identities.
func (m *Method) possibleGrantsForToken(s *store.Snapshot, datacenter string, t *identity.Token, w Workload) []possibleGrant {
	grants := m.possibleGrants(s, datacenter, w, acl.Need{})
	for _, name := range t.Names() {
		grants = append(grants, m.possibleGrants(s, datacenter, w, acl.Need{Name: name})...)
	}
	return grants
}
