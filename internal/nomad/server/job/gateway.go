package job

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/login"
	"muster/internal/nomad/client/consul"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// This file writes the config entries of a job's gateways, for a submitter who may.

// Consul is where a server writes config entries.
type Consul struct {
	Agent *consul.Agent // nil if the server has none
	// Own says that Agent is this server's own Consul API, which knows the submitter's token. Any other is sent Token.
	Own   bool
	Token acl.Secret
}

// entryNeed is what a submitter needs to have a config entry written. No binding rule stands in for it, since no workload writes the entry.
func (c Consul) entryNeed() (need acl.Need, why string) {
	if c.Own {
		return acl.MeshWrite.Need(), "a gateway's ingress or terminating block is written as a config entry, with the submitter's token"
	}
	return acl.ACLWrite.Need(), "a gateway's ingress or terminating block is written to Consul with the servers' consul.token. " +
		"They cannot know the submitter's rights there, so it takes a management token"
}

// authorizeGateways requires what it takes to write the config entries of a prepared job.
func (svc *Service) authorizeGateways(r *route.Request, spec *api.Job) error {
	if gatewayEntries(spec) == nil {
		return nil
	}
	need, why := svc.Consul.entryNeed()
	if err := r.Require(need); err != nil {
		return fmt.Errorf("%w\nnote: %s", err, why)
	}
	return nil
}

// writeGateways writes the config entries of a job that Authorize has accepted.
func (svc *Service) writeGateways(r *route.Request, spec *api.Job) error {
	token := svc.Consul.Token
	if svc.Consul.Own { // the agent's default token must not stand in for a missing one
		token = cmp.Or(r.WithToken(link.Call{}).Token, guard.AnonymousSecret)
	}
	for _, entry := range gatewayEntries(spec) {
		if svc.Consul.Agent == nil {
			return wire.Errorf(http.StatusBadGateway, "the gateway %q needs a config entry, and the leader's consul block is not valid: see its log", entry.GetName())
		}
		if err := svc.Consul.Agent.WriteEntry(r.Context(), token, entry); err != nil {
			status := cmp.Or(consul.Status(err), http.StatusBadGateway)
			return wire.Errorf(status, "write the %s entry %q: %v", entry.GetKind(), entry.GetName(), err)
		}
	}
	return nil
}

// gatewayWarnings names the linked services that a terminating gateway's token could not stand for.
func (svc *Service) gatewayWarnings(r *route.Request, spec *api.Job) (warnings []string) {
	if !svc.limitsRights(r) {
		return nil
	}
	for s := range jobspec.Gateways(spec) {
		g := jobspec.Gateway(s)
		if g.Terminating == nil {
			continue
		}
		workload := login.Workload{Namespace: *spec.Namespace, JobID: state.ClaimedJobID(spec), Service: s.Name}
		selector := fmt.Sprintf("value.nomad_namespace == %s and value.nomad_job_id == %s and value.nomad_service == %s",
			selectorString(workload.Namespace), selectorString(workload.JobID), selectorString(s.Name))
		for _, name := range jobspec.GatewayServices(g) {
			if name == "*" || len(warnings) == maxNamed || svc.Logins.MayGrant(r.State, workload, acl.ServiceWrite.On(name)) {
				continue
			}
			warnings = append(warnings, fmt.Sprintf("the gateway %q will not serve %q, on which its token lacks service:write. An operator can grant that before it starts:\n"+
				"  muster acl binding-rule create -method %s -bind-type service -bind-name %s -selector '%s'", s.Name, name, login.WorkloadMethod, name, selector))
		}
	}
	return warnings
}
