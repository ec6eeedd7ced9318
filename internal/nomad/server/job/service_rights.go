package job

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/auth/login"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// missingRights are what a caller lacks for a job's Consul services.
type missingRights struct {
	needs    []acl.Need
	services []deniedService // that have those needs
	hidden   bool            // the caller cannot know their names
}

type deniedService struct {
	written string
	name    jobspec.ServiceName
}

// findMissingRights returns the needs of a job's services that the caller does not hold, and that no operator's binding rule grants.
func (svc *Service) findMissingRights(s *store.Snapshot, spec *api.Job, on func(acl.Permission, string) acl.Need, holds func(acl.Need) bool) (lacking missingRights) {
	lacking.hidden = on(acl.ServiceWrite, "").Stored
	for _, group := range spec.TaskGroups {
		for service := range jobspec.Services(group) {
			if service.Provider != api.ServiceProviderConsul {
				continue
			}
			name := jobspec.KnownName(spec, group, service)
			stem, whole := name.FixedPrefix()
			workload := login.Workload{Namespace: *spec.Namespace, JobID: state.ClaimedJobID(spec)}
			if whole {
				workload.Service = stem
			}
			for _, need := range serviceNeeds(service, stem, whole, on) {
				if len(lacking.needs) == maxNamed || len(lacking.services) == maxNamed {
					return lacking
				}
				if !holds(need) && !svc.Logins.MayGrant(s, workload, need) {
					lacking.add(deniedService{service.Name, name}, need)
				}
			}
		}
	}
	return lacking
}

func (f *missingRights) add(service deniedService, need acl.Need) {
	if need.Permission == acl.ServiceWrite && need.Scope == acl.Somewhere && need.Name == "" {
		// The caller may write no name at all. The fix for this need would be a rule for every service.
		need.Name = service.name.WithPlaceholders()
		need.Scope = acl.One
	}
	if !slices.Contains(f.needs, need) {
		f.needs = append(f.needs, need)
	}
	if !slices.Contains(f.services, service) {
		f.services = append(f.services, service)
	}
}

// serviceNeeds returns what it takes to register a service and to run its proxy. Unless whole is set, name is only
// the start of the name. The limit on the service's token then decides, once the node has worked the name out.
func serviceNeeds(service *api.Service, name string, whole bool, on func(acl.Permission, string) acl.Need) []acl.Need {
	register := on(acl.ServiceWrite, name)
	if !whole {
		register.Scope = acl.Somewhere
		return []acl.Need{register}
	}
	register.Scope = acl.AnyCase
	needs := []acl.Need{register}
	if jobspec.Sidecar(service) != nil {
		register.Name += acl.SidecarSuffix
		needs = append(needs, register.AsSidecar())
	}
	for _, upstream := range jobspec.Upstreams(service) {
		if upstream.DestinationType != "prepared_query" {
			needs = append(needs, on(acl.ServiceRead, upstream.DestinationName))
		}
		needs = append(needs, acl.NodeRead.Anywhere())
	}
	if gateway := jobspec.Gateway(service); gateway != nil {
		for _, linked := range jobspec.GatewayServices(gateway) {
			if linked != "*" { // which stands for those that the token may read
				needs = append(needs, on(acl.ServiceRead, linked))
			}
		}
		needs = append(needs, acl.NodeRead.Anywhere())
	}
	return needs
}

// advice returns the lines that follow a refusal of the needs. It always offers a binding rule, since a policy cannot
// always take the rules, and a secondary datacenter does not know whether the primary would store such a policy.
func (f *missingRights) advice(spec *api.Job) (lines []string) {
	const otherwise = "or else: an operator can grant it to this job alone by a binding rule. That works without a token too, " +
		"and while a datacenter at Muster 0.1 keeps policies from holding both APIs' rules"
	if f.hidden {
		return []string{otherwise}
	}
	var tests []string
	for _, service := range f.services {
		stem, whole := service.name.FixedPrefix()
		switch {
		case whole:
			tests = append(tests, "value.nomad_service == "+selectorString(stem))
		case stem != "":
			tests = append(tests, "value.nomad_service matches "+selectorString("^"+regexp.QuoteMeta(stem)))
		default:
			tests = append(tests, "value.nomad_service == "+selectorString(service.name.WithPlaceholders()))
			lines = append(lines, fmt.Sprintf("note: only its node can work out the name of the service %q: in place of %s, write each name that it can take",
				service.written, acl.Quote(service.name.WithPlaceholders())))
		}
	}
	selector := fmt.Sprintf("value.nomad_namespace == %s and value.nomad_job_id == %s and (%s)",
		selectorString(*spec.Namespace), selectorString(state.ClaimedJobID(spec)), strings.Join(slices.Compact(tests), " or "))
	return append(lines, otherwise+":",
		"  muster acl binding-rule create -method "+login.WorkloadMethod+" -bind-type service -bind-name '${value.nomad_service}' -selector '"+selector+"'")
}

// A selector's strings cannot hold a quotation mark even after a backslash, and the shell's cannot hold an apostrophe.
var hideQuotes = strings.NewReplacer(`\\`, `\\`, `\"`, `\x22`, `'`, `\x27`)

// selectorString quotes text for a selector that stands between apostrophes in a shell command.
func selectorString(text string) string { return hideQuotes.Replace(acl.Quote(text)) }

// serviceWarnings tells a caller that may submit a prepared job what it would be refused for.
func (svc *Service) serviceWarnings(r *route.Request, spec *api.Job) (warnings []string) {
	holds := func(need acl.Need) bool { return r.Caller.Authorizer.Allows(need) }
	if !svc.limitsRights(r) || !slices.ContainsFunc(registerPermissions, func(p acl.Permission) bool { return holds(p.On(*spec.Namespace)) }) {
		return nil
	}
	lacking := svc.findMissingRights(r.State, spec, acl.Permission.On, holds)
	for _, need := range lacking.needs {
		_, fix, _ := r.ExplainRefusal(need)
		warnings = append(warnings, fmt.Sprintf("this token could not submit the job: it lacks permission %s; to allow: %s", r.Caller.Authorizer.Restate(need), fix))
	}
	if warnings != nil {
		warnings = append(warnings, strings.Join(lacking.advice(spec), "\n"))
	}
	if need, why := svc.Consul.entryNeed(); gatewayEntries(spec) != nil && !holds(need) {
		warnings = append(warnings, fmt.Sprintf("this token could not submit the job: it lacks permission %s, and %s", need, why))
	}
	return warnings
}
