package login

import (
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/store"
)

// JobNamespaces returns the namespaces that jobs can be submitted to. Without a scheduler there are none.
func (s *Service) JobNamespaces(state *store.Snapshot) []string {
	if !s.config.RunsScheduler {
		return nil
	}
	return s.config.Scheduler.Namespaces(state)
}

// JobGrants returns the sets of rights that matter to need, and that a new job in a namespace can get whatever
// its submitter holds. The submitter is taken to choose the names of the job, its tasks and its services.
// Each Description says what grants the rights.
func (s *Service) JobGrants(state *store.Snapshot, namespace string, need acl.Need) (grants []identity.Holder) {
	limiting := state.Level >= store.Level2
	for _, g := range s.possibleGrants(state, Workload{Namespace: namespace}, need) {
		if g.builtin && limiting {
			continue
		}
		grant := s.config.Identity.HolderOf(identity.Consul, g.String(), identity.Rights{Sources: g.sources})
		if limiting && hasBuiltinRule(state, g.rule.AuthMethod) {
			grant.AllowByDefault = false // what the default policy allows is held to the submitter's rights
		}
		grants = append(grants, grant)
	}
	if !need.Permission.Resource().IsNomad() {
		return grants
	}
	for p := range identity.PoliciesByJob.Scan(state, "") {
		if p.JobACL.Namespace == namespace {
			grants = append(grants, s.config.Identity.HolderOf(identity.Nomad, "the policies bound to "+p.JobACL.Tasks(), identity.BoundRights(state, p.JobACL)))
		}
	}
	task := taskReading(namespace, need.Path)
	own := identity.BoundRights(state, task)
	own.Sources = append(own.Sources, task.Implicit())
	return append(grants, s.config.Identity.HolderOf(identity.Nomad, "its own identity", own))
}

// UnlimitedJobGrants returns the further sets of rights that a job gets if its submitter may write ACLs, and so sets no limit.
func (s *Service) UnlimitedJobGrants(state *store.Snapshot, namespace string, need acl.Need) (grants []identity.Holder) {
	for _, g := range s.possibleGrants(state, Workload{Namespace: namespace}, need) {
		grants = append(grants, s.config.Identity.HolderOf(identity.Consul, g.String(), identity.Rights{Sources: g.sources}))
	}
	return grants
}

// String says what grants the rights.
func (g possibleGrant) String() string {
	description := "binding rule " + g.rule.ID + " of the auth method " + acl.Quote(g.rule.AuthMethod)
	if g.role != "" {
		description += ", through the role " + acl.Quote(g.role)
	}
	return description
}

func hasBuiltinRule(s *store.Snapshot, method string) bool {
	m := methods.Get(s, method)
	return slices.ContainsFunc(slices.Collect(rulesByMethod.Find(s, method)), func(b *BindingRule) bool { return b.isBuiltin(m) })
}

// taskReading returns a task whose identity reads the variable at path, if any task's does.
func taskReading(namespace, path string) identity.JobACL {
	names := []string{"JOB", "GROUP", "TASK"}
	if rest, found := strings.CutPrefix(path, "nomad/jobs/"); found {
		copy(names, strings.SplitN(rest, "/", len(names)))
	}
	return identity.JobACL{Namespace: namespace, JobID: names[0], Group: names[1], Task: names[2]}
}

// LostReads returns, for each of keys, services and nodes, a read that one of tasks may make under the submitter
// whose ID is before, and may not make under the submitter after. It stops at the first task that loses any.
func (s *Service) LostReads(state *store.Snapshot, tasks []Workload, before string, after *identity.Submitter) ([]acl.Need, error) {
	m := methods.Get(state, WorkloadMethod)
	oldLimit, err := s.config.Identity.SubmitterLimit(state, identity.SubmitterWithID(state, before))
	if err != nil {
		return nil, err
	}
	newLimit, err := s.config.Identity.SubmitterLimit(state, after)
	if err != nil || m == nil || lostReads(oldLimit, newLimit) == nil {
		return nil, err
	}
	for _, task := range tasks {
		builtin, granted := splitSources(m.possibleGrants(state, s.config.Datacenter, task, acl.Need{}))
		if len(builtin) == 0 { // its token has no limit
			continue
		}
		own, err := s.config.Identity.Compile(slices.Concat(builtin, granted))
		if err != nil {
			return nil, err
		}
		exempt, err := s.config.Identity.Compile(granted)
		if err != nil {
			return nil, err
		}
		if lost := lostReads(own.LimitedBy(oldLimit, "", exempt), own.LimitedBy(newLimit, "", exempt)); lost != nil {
			return lost, nil
		}
	}
	return nil, nil
}

func lostReads(oldLimit, newLimit *acl.Authorizer) (lost []acl.Need) {
	for _, permission := range []acl.Permission{acl.KeyRead, acl.ServiceRead, acl.NodeRead} {
		if need, found := oldLimit.AllowsMoreThan(newLimit, permission); found {
			lost = append(lost, need)
		}
	}
	return lost
}
