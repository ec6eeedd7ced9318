package job

import (
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/identity"
	"muster/internal/route"
	"muster/internal/store"
	"muster/internal/workload/jobspec"
)

// This file keeps a job to the Consul rights of whoever submitted it.

var bySubmitter = store.NewIndex(Versions, func(v *Version) []string { return only(v.Submitter != "", v.Submitter) })

func init() {
	Versions.OnChangeSince(store.Level2, "20-submitters", func(tx *store.Tx, before, _ *Version) {
		if before != nil && before.Submitter != "" && bySubmitter.First(tx.Snapshot, before.Submitter) == nil {
			identity.ForgetSubmitter(tx, before.Submitter)
		}
	})
}

// SubmitterAt returns the Submitter of the version of a job that has that JobModifyIndex.
func SubmitterAt(s *store.Snapshot, ref Ref, specIndex uint64) string {
	if v := Versions.Get(s, versionKey(ref, specIndex)); v != nil {
		return v.Submitter
	}
	return ""
}

// keepSubmitter stores the revision's submitter, and returns the ID of the one that the job is to have.
// It is read here and not by the handler, because an unchanged submission replaces it without a new version.
func (c revision) keepSubmitter(tx *store.Tx) string {
	if c.Submitter == nil {
		return SubmitterAt(tx.Snapshot, c.Ref, c.Prior)
	}
	identity.KeepSubmitter(tx, *c.Submitter)
	return c.Submitter.ID
}

// setSubmitter gives the job's current version another submitter, and changes nothing else.
func setSubmitter(tx *store.Tx, ref Ref, submitter string) {
	if v := *Get(tx.Snapshot, ref).Current(tx.Snapshot); v.Submitter != submitter {
		v.Submitter = submitter
		Versions.Put(tx, &v)
	}
}

// limits reports whether a job that r submits will be held to its submitter's rights.
func (svc *Service) limits(r *route.Request) bool {
	return svc.Identity.LimitsJobs() && r.State.Level >= store.Level2
}

// Authorize requires what a prepared job's Consul services need, and returns the caller as the job's submitter.
// That is nil where none is recorded. on is Permission.On, or OnStored if the caller cannot know the services' names.
func (svc *Service) Authorize(r *route.Request, spec *api.Job, on func(acl.Permission, string) acl.Need) (*identity.Submitter, error) {
	if !svc.limits(r) {
		return nil, nil
	}
	if err := r.Require(svc.missing(r.State, spec, on, r.Uses)...); err != nil {
		return nil, err
	}
	return svc.Identity.SubmitterOf(r)
}

// missing returns the needs of a job's services that the caller does not hold, and that no operator's binding rule grants.
func (svc *Service) missing(s *store.Snapshot, spec *api.Job, on func(acl.Permission, string) acl.Need, holds func(acl.Need) bool) (missing []acl.Need) {
	for _, group := range spec.TaskGroups {
		for service := range jobspec.Services(group) {
			if service.Provider != api.ServiceProviderConsul {
				continue
			}
			name, whole := jobspec.KnownName(spec, group, service)
			workload := identity.Workload{Namespace: *spec.Namespace, JobID: *spec.ID}
			if whole {
				workload.Service = name
			}
			for _, need := range serviceNeeds(service, name, whole, on) {
				if len(missing) == maxNamed {
					return missing
				}
				if !holds(need) && !slices.Contains(missing, need) && !svc.Identity.Grants(s, workload, need) {
					missing = append(missing, need)
				}
			}
		}
	}
	return missing
}

// serviceNeeds returns what it takes to register a service and to run its sidecar. Unless name is whole, it is only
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
	return needs
}

// serviceWarnings tells a caller that may submit a prepared job what it would be refused for.
func (svc *Service) serviceWarnings(r *route.Request, spec *api.Job) (warnings []string) {
	holds := func(need acl.Need) bool { return r.Caller.Authorizer.Allows(need) }
	if !svc.limits(r) || !slices.ContainsFunc(registering, func(p acl.Permission) bool { return holds(p.On(*spec.Namespace)) }) {
		return nil
	}
	for _, need := range svc.missing(r.State, spec, acl.Permission.On, holds) {
		_, fix, _ := r.Foretell(need)
		warnings = append(warnings, fmt.Sprintf("this token could not submit the job: it lacks permission %s; to allow: %s", r.Caller.Authorizer.Restate(need), fix))
	}
	return warnings
}

// levelWarnings says so if the cluster cannot record a job's submitter yet.
func (svc *Service) levelWarnings(r *route.Request) []string {
	if !svc.Identity.LimitsJobs() || svc.limits(r) {
		return nil
	}
	return []string{"the job is not held to its submitter's Consul rights while a server is older: submit it again once all are upgraded"}
}

// Unlimited returns the jobs that can still run and have no submitter on record. A child is left out while its parent is among them.
func Unlimited(s *store.Snapshot) (jobs []*Job) {
	unlimited := func(j *Job) bool { return j != nil && !j.Stopped && j.Current(s).Submitter == "" }
	for j := range Table.Scan(s, "") {
		isBatch := j.Type == api.JobTypeBatch || j.Type == api.JobTypeSysbatch
		finished := isBatch && j.Status == Dead && !j.IsParent()
		if unlimited(j) && !finished && !unlimited(Get(s, Ref{j.Namespace, j.ParentID})) {
			jobs = append(jobs, j)
		}
	}
	return jobs
}
