package identity

import (
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/store"
)

// JobNamespaces returns the namespaces that jobs can be submitted to. Without a scheduler there are none.
func (s *Service) JobNamespaces(state *store.Snapshot) []string {
	if s.config.Workloads == nil {
		return nil
	}
	return Scheduler.Namespaces(state)
}

// JobGrants returns the sets of rights that bear on need, and that a new job in a namespace can get whatever
// its submitter holds. The submitter is taken to choose the names of the job, its tasks and its services.
// Each Description says what grants the rights.
func (s *Service) JobGrants(state *store.Snapshot, namespace string, need acl.Need) (grants []Holder) {
	limiting := state.Level >= store.Level2
	for _, o := range s.offers(state, Workload{Namespace: namespace}, need) {
		if o.builtin && limiting {
			continue
		}
		grant := s.holder(Consul, o.String(), Rights{Sources: o.sources})
		if limiting && hasBuiltinRule(state, o.rule.AuthMethod) {
			grant.AllowByDefault = false // what the default policy allows is held to the submitter's rights
		}
		grants = append(grants, grant)
	}
	if !need.Permission.Resource().IsNomad() {
		return grants
	}
	for p := range policiesByJob.Scan(state, "") {
		if p.JobACL.Namespace == namespace {
			grants = append(grants, s.holder(Nomad, "the policies bound to "+p.JobACL.Tasks(), boundRights(state, p.JobACL)))
		}
	}
	task := taskReading(namespace, need.Path)
	own := boundRights(state, task)
	own.Sources = append(own.Sources, task.Implicit())
	return append(grants, s.holder(Nomad, "its own identity", own))
}

// UnlimitedJobGrants returns the further sets of rights that a job gets if its submitter may write ACLs, and so sets no limit.
func (s *Service) UnlimitedJobGrants(state *store.Snapshot, namespace string, need acl.Need) (grants []Holder) {
	for _, o := range s.offers(state, Workload{Namespace: namespace}, need) {
		grants = append(grants, s.holder(Consul, o.String(), Rights{Sources: o.sources}))
	}
	return grants
}

// String says what grants the rights.
func (o offer) String() string {
	description := "binding rule " + o.rule.ID + " of the auth method " + acl.Quote(o.rule.AuthMethod)
	if o.role != "" {
		description += ", through the role " + acl.Quote(o.role)
	}
	return description
}

func hasBuiltinRule(s *store.Snapshot, method string) bool {
	m := methods.Get(s, method)
	return slices.ContainsFunc(slices.Collect(bindingsByMethod.Find(s, method)), func(b *Binding) bool { return b.isBuiltin(m) })
}

// taskReading returns a task whose identity reads the variable at path, if any task's does.
func taskReading(namespace, path string) JobACL {
	names := []string{"JOB", "GROUP", "TASK"}
	if rest, found := strings.CutPrefix(path, "nomad/jobs/"); found {
		copy(names, strings.SplitN(rest, "/", len(names)))
	}
	return JobACL{namespace, names[0], names[1], names[2]}
}
