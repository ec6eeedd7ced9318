package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/auth/doctor"
	"muster/internal/consul/local"
	"muster/internal/lib/shell"
	"muster/internal/ops/why"
)

const (
	partOwnSync   = "sync on this agent"
	partOtherSync = "sync on other agents"
)

// Sync finds a service's instances and checks that an agent holds and the catalog lacks, and reports whether there are any.
// It asks the servers about the other agents only if they have answered before.
func (q *Inquiry) Sync(name string, serversAnswer bool) (found bool) {
	for _, u := range q.services.Registry.Unsynced(name) {
		underway := u.State == local.SyncPending && u.Reason == "" && u.Kind == "check" // as after each new result
		if underway || !q.Request.Allows(u.Service.Need(acl.ServiceRead)) {
			continue
		}
		found = true
		q.Find(unsyncedFinding(u, q.services.NodeName))
	}
	q.Saw(partOwnSync)
	if !serversAnswer {
		q.Skip(why.Gap{Part: partOtherSync, Reason: "the servers did not answer"})
		return found
	}
	for _, f := range q.agentReports().stuck {
		others := slices.DeleteFunc(slices.Clone(f.Agents), func(agent string) bool { return agent == q.services.NodeName })
		if !strings.EqualFold(f.Service, name) || len(others) == 0 || !q.Request.Allows(acl.ServiceRead.OnStored(f.Service).AsSidecar()) {
			continue
		}
		found = true
		q.Find(why.Finding{
			Cause: SyncRefused, Problem: fmt.Sprintf("The service %q is registered on %s, but ACLs keep it, or a check of it, out of the catalog.", f.Service, why.List(others)),
			Evidence: []string{f.Problem}, Fix: f.Remedy + " " + configFileAdvice(f.Service),
		})
	}
	return found
}

func unsyncedFinding(u local.Unsynced, node string) why.Finding {
	name := u.Service.Service
	evidence := []string{strings.TrimSuffix(fmt.Sprintf("%s %q is %s: %s", u.Kind, u.ID, u.State, u.Reason), ": ")}
	if u.State != local.SyncRefused {
		return why.Finding{
			Cause: NotSynced, Problem: fmt.Sprintf("The agent %s has not synced the service %q, or a check of it, to the catalog.", node, name), Evidence: evidence,
			Fix: "The agent tries again by itself. If this lasts, mend the reason given; `muster doctor` checks its way to the servers.",
		}
	}
	if u.Decision != "" {
		evidence = append(evidence, "decision: "+u.Decision)
	}
	var rules []string
	for _, need := range u.Service.WriteNeeds(nil) {
		rules = append(rules, acl.Grant(new(acl.Authorizer).Restate(need)))
	}
	return why.Finding{
		Cause: SyncRefused, Problem: fmt.Sprintf("The service %q is registered on %s, but ACLs keep it, or a check of it, out of the catalog.", name, node), Evidence: evidence,
		Fix: fmt.Sprintf("Register it with a live token that has: %s. %s", strings.Join(slices.Compact(rules), " "), configFileAdvice(name)),
	}
}

func configFileAdvice(service string) string {
	return fmt.Sprintf("`muster acl token create -service-identity %s` makes such a token. For a service in a config file, set it as the service's token or run "+
		"`muster acl set-agent-token config_file_service_registration SECRET` on that agent.", shell.Quote(strings.TrimSuffix(service, acl.SidecarSuffix)))
}

// agentReports is what the doctor knows of registrations.
type agentReports struct{ stuck []doctor.Finding }

// agentReports asks the doctor, once in an inquiry.
func (q *Inquiry) agentReports() *agentReports {
	if q.reports != nil {
		return q.reports
	}
	q.reports = new(agentReports)
	if !q.services.ACLs { // nothing is refused, and the doctor knows of no other failure
		return q.reports
	}
	var result doctor.Outcome
	if !q.Sees(partOtherSync, acl.ACLRead.Need(), acl.OperatorRead.Need()) || q.Get(partOtherSync, wire.Consul, doctor.Path, &result) != nil {
		return q.reports
	}
	for _, f := range result.Unchecked {
		if f.Check == "" {
			q.Skip(why.Gap{Part: partOtherSync, Reason: strings.TrimSpace(f.Problem + " " + why.List(f.Agents))})
		}
	}
	for _, f := range result.Findings {
		switch {
		case f.Check != doctor.StuckRegistration:
		case f.Service != "":
			q.reports.stuck = append(q.reports.stuck, f)
		case !strings.HasPrefix(f.Problem, "ACLs refuse to sync the check"): // a node's check is of no service
			q.Skip(why.Gap{Part: partOtherSync, Reason: why.List(f.Agents) + " did not name every service that ACLs refuse: see `muster doctor`"})
		}
	}
	q.Saw(partOtherSync)
	return q.reports
}
