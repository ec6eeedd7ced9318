// Package diagnose answers `muster why service`.
//
// It runs on the agent that was asked, since that agent's registrations and DNS token are part of the answer.
// It reads the catalog through the API, with the caller's token.
package diagnose

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/consul/catalog"
	"muster/internal/consul/local"
	"muster/internal/ops/why"
)

// The causes. docs/reference/why.md describes each.
const (
	SyncRefused   why.Cause = "sync-refused"
	NotSynced     why.Cause = "not-synced"
	JobNotRunning why.Cause = "job-not-running"
	JobUnlisted   why.Cause = "job-not-registered"
	NomadProvider why.Cause = "nomad-provider"
	NodeFailed    why.Cause = "node-failed"
	Maintenance   why.Cause = "maintenance"
	CheckCritical why.Cause = "check-critical"
	CheckWarning  why.Cause = "check-warning"
	TTLExpired    why.Cause = "ttl-expired"
	Loopback      why.Cause = "loopback-address"
	NoPort        why.Cause = "no-port"
	DNSName       why.Cause = "dns-name"
	DNSToken      why.Cause = "dns-token"
)

// AskDoctor is the note for a report that has ended early, because the servers gave no answer.
const AskDoctor = "`muster doctor` says which servers are away. While they have no leader, -stale reads from any that runs."

// Reveals are the permissions, beside service:read, that a route must declare if it calls a Services.
var Reveals = []acl.Permission{acl.NodeRead, acl.ACLRead, acl.OperatorRead}

// Services explains the faults of services, as one agent sees them.
type Services struct {
	NodeName  string
	Registry  *local.Registry
	Identity  *identity.Service
	ACLs      bool
	ServesDNS bool
}

// Route returns the route of `muster why service`.
func (s *Services) Route(agent *why.Agent) route.Route {
	return route.Route{
		Pattern: "GET " + why.Path + "service/{name}", Doc: "Find out why a service is not found, or not healthy", Runs: route.OnAgentOrDC,
		Checks: []acl.Permission{acl.ServiceRead}, RevealsMore: Reveals,
		Handle: func(r *route.Request) (any, error) {
			name := r.PathValue("name")
			if err := r.Require(acl.ServiceRead.On(name).AsSidecar()); err != nil {
				return nil, err
			}
			q := s.Inquire(agent.Begin(r, "service", name))
			q.service(name)
			return q.Report, nil
		},
	}
}

// An Inquiry is a why.Inquiry that can look at services.
type Inquiry struct {
	*why.Inquiry
	services *Services
	reports  *agentReports // nil until they are needed
}

// Inquire adds what s knows to an inquiry.
func (s *Services) Inquire(q *why.Inquiry) *Inquiry { return &Inquiry{Inquiry: q, services: s} }

func (q *Inquiry) service(name string) {
	found := q.List("registration", catalog.ByName, name, nil)
	unsynced := q.Sync(name, found.Answered)
	if !found.Answered {
		q.Note(AskDoctor)
		return
	}
	if len(found.Instances) == 0 && found.Whole && !unsynced {
		q.Absent(name)
	}
	if len(found.Instances) == 0 {
		return
	}
	q.Health(name, found.Instances)
	q.addresses(name, found.Instances)
	q.dns(name, found.Instances)
	if stored := found.Instances[0].Service.Service; stored != name {
		q.Note("The service is registered as %q. The catalog and DNS ignore letter case, but ACL rules, upstreams and intentions do not.", stored)
	}
	if found.Whole {
		q.Saw("health")
		q.Saw("addresses")
	}
}

// Read is Get on the Consul API, with the consistency that the request asks for. A 404 skips part, like any other failure.
func (q *Inquiry) Read(part, path string, query url.Values, out any) error {
	return q.read(part, wire.Consul, path, query, out)
}

func (q *Inquiry) read(part string, api wire.API, path string, query url.Values, out any) error {
	all := url.Values{}
	for _, name := range []string{"stale", "max_stale", "consistent"} {
		if q.Request.Query.Has(name) {
			all.Set(name, q.Request.Query.Get(name))
		}
	}
	maps.Copy(all, query)
	err := q.Get(part, api, path+"?"+all.Encode(), out)
	if errors.Is(err, why.ErrNotFound) {
		q.Skip(why.Gap{Part: part, Reason: "the servers do not serve that yet: upgrade them"})
	}
	if err == nil {
		q.Saw(part)
	}
	return err
}

// A Listing is the instances that the caller may see.
type Listing struct {
	Instances []catalog.Instance
	// Answered says that the servers gave a list, and Whole that ACLs have left nothing out of it.
	Answered, Whole bool
}

// List reads the instances for a service, as part of the report.
func (q *Inquiry) List(part string, lookup catalog.Lookup, name string, query url.Values) (l Listing) {
	l.Answered = q.Read(part, fmt.Sprintf("/v1/health/%s/%s", lookup, url.PathEscape(name)), query, &l.Instances) == nil
	if q.Request.Caller.Anonymous { // no header tells that token of hidden rows
		q.Sees(part, acl.NodeRead.Over(acl.Tree, ""), acl.ServiceRead.Over(acl.Folded, name).AsSidecar())
	}
	l.Whole = slices.Contains(q.Checked, part)
	return l
}

// Describe names an instance in a line of evidence.
func Describe(i catalog.Instance) string {
	return fmt.Sprintf("instance %q on node %q", i.Service.ID, i.Node.Node)
}

// AllocOf returns the start of the ID of the allocation that registered an instance, or "".
func AllocOf(i catalog.Instance) string {
	rest, ofJob := strings.CutPrefix(i.Service.ID, "_nomad-task-")
	if id := rest[:min(len(rest), 36)]; ofJob && catalog.IsUUID(id) {
		return id[:8]
	}
	return ""
}
