package job

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/settings"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// MaxBody is the largest request that carries a job, with its source.
const MaxBody = 16 << 20

// RunPermissions are the permissions on volumes, Consul services and config entries, which a route that makes a job run declares in MayCheck.
var RunPermissions = []acl.Permission{
	acl.MountReadOnly, acl.MountReadWrite, acl.CSIMountVolume, acl.PluginRead, acl.CSIRegisterPlugin, acl.ServiceWrite, acl.ServiceRead, acl.NodeRead,
	acl.MeshWrite, acl.ACLWrite,
}

// maxNamed is how many missing permissions one refusal names.
const maxNamed = 50

var registerPermissions = authz.SubmitJobOr("register-job")

// DecodeAndAuthorize reads a request that carries a job into body, whose Job field is *spec, and requires one of
// permissions in the job's namespace, and the right to mount its volumes. ?namespace, and then the body's Namespace, override the job's own.
func DecodeAndAuthorize(r *route.Request, permissions []acl.Permission, body any, spec **api.Job) error {
	if err := decodeJob(r, permissions, body, spec); err != nil {
		return err
	}
	needs := []acl.Need{anyOf(r, *(*spec).Namespace, permissions)}
	needs = append(needs, mountNeeds(r, *spec, acl.Permission.On)...)
	return r.Require(needs...)
}

// anyOf returns the one of permissions that the caller holds in a namespace, or else the first.
func anyOf(r *route.Request, name string, permissions []acl.Permission) acl.Need {
	for _, p := range permissions {
		if r.Allows(p.On(name)) {
			return p.On(name)
		}
	}
	return permissions[0].On(name)
}

// decodeJob is DecodeAndAuthorize without its last check.
func decodeJob(r *route.Request, permissions []acl.Permission, body any, spec **api.Job) error {
	somewhere := func(p acl.Permission) bool { return r.Allows(p.Over(acl.Somewhere, "")) }
	if !slices.ContainsFunc(permissions, somewhere) { // no body can help, so none is read
		if err := authz.RequireAny(r, r.Namespace(), permissions...); err != nil {
			return err
		}
	}
	if err := r.Decode(body); err != nil {
		return err
	}
	var outer bodyTarget
	if err := r.Decode(&outer); err != nil {
		return err
	}
	j := *spec
	if j == nil {
		return wire.BadRequest("Job must be specified")
	}
	if named := r.PathValue("job"); named != "" && (j.ID == nil || *j.ID != named) {
		return wire.BadRequest("Job ID does not match name")
	}
	j.Namespace = new(cmp.Or(r.Query.Get("namespace"), outer.Namespace, *cmp.Or(j.Namespace, new(string)), wire.DefaultNamespace))
	return checkRegion(r, outer.Region)
}

// Prepare fills in and checks a job that DecodeAndAuthorize has passed, and drops what only the servers may set.
func (svc *Service) Prepare(r *route.Request, spec *api.Job) (warnings []string, err error) {
	if err := checkRegion(r, *cmp.Or(spec.Region, new(string))); err != nil {
		return nil, err
	}
	if spec.Dispatched {
		return nil, wire.BadRequest("a job cannot be submitted with Dispatched set")
	}
	spec.Region = &svc.Region
	spec.ParentID = nil
	spec.Payload = nil
	spec.DispatchIdempotencyToken = nil
	spec.NomadTokenID = nil
	spec.StatusDescription = nil
	if r.State.Level < store.Level2 {
		jobspec.DefaultToHostMode(spec)
	}
	if warnings, err = jobspec.Prepare(spec, svc.Limits); err != nil {
		return nil, err
	}
	unknownPlatforms, err := platformWarnings(r.State, spec)
	if err != nil {
		return nil, err
	}
	warnings = append(warnings, unknownPlatforms...)
	jobspec.AddVaultIdentities(spec, svc.VaultIdentity)
	if j := state.GetJob(r.State, state.JobRefOf(spec)); j != nil {
		if err := checkKind(j, spec); err != nil {
			return nil, err
		}
	}
	return warnings, cmp.Or(state.CheckNamespaceAndPool(r.State, spec), checkCapabilities(r.State, spec))
}

// checkKind refuses an update that would make the job another kind of thing.
func checkKind(j *state.Job, spec *api.Job) error {
	var change string
	switch {
	case j.Type != *spec.Type:
		change = fmt.Sprintf("from type %q to %q", j.Type, *spec.Type)
	case j.Periodic != spec.IsPeriodic():
		change = "to or from being periodic"
	case j.Parameterized != spec.IsParameterized():
		change = "to or from being parameterized"
	case j.ParentID != "":
		change = "that another job launched"
	default:
		return nil
	}
	return wire.BadRequest("cannot update a job %s: purge it first", change)
}

// checkCapabilities refuses a job that uses a driver or network mode which its namespace does not allow.
func checkCapabilities(s *store.Snapshot, spec *api.Job) error {
	n := state.GetNamespace(s, *spec.Namespace)
	if n == nil || n.Capabilities == nil {
		return nil
	}
	disallowed := func(name string, enabled, disabled []string) bool {
		return slices.Contains(disabled, name) || len(enabled) > 0 && !slices.Contains(enabled, name)
	}
	for _, group := range spec.TaskGroups {
		for _, mode := range jobspec.NetworkModes(group) {
			if disallowed(mode, n.Capabilities.EnabledNetworkModes, n.Capabilities.DisabledNetworkModes) {
				return wire.BadRequest("group %q: the network mode %q is not allowed in namespace %q", *group.Name, mode, n.Name)
			}
		}
		for _, task := range group.Tasks {
			enabled := n.Capabilities.EnabledTaskDrivers
			if task.Driver == jobspec.ProxyDriver { // no user names it, so only the disabled list applies
				enabled = nil
			}
			if disallowed(task.Driver, enabled, n.Capabilities.DisabledTaskDrivers) {
				return wire.BadRequest("task %q: the driver %q is not allowed in namespace %q", task.Name, task.Driver, n.Name)
			}
		}
	}
	return nil
}

// InvalidJob turns Prepare's error into a reply. With the job's source, faults get their lines.
func InvalidJob(err error, submission *api.JobSubmission) error {
	faults, ok := errors.AsType[jobspec.Faults](err)
	if !ok {
		return err
	}
	if submission != nil && submission.Source != "" {
		faults = faults.Locate("job file", []byte(submission.Source))
	}
	return wire.BadRequest("%v", faults)
}

// Warnings formats warnings for a reply.
func Warnings(warnings []string) string {
	if len(warnings) == 0 {
		return ""
	}
	return "* " + strings.Join(warnings, "\n* ")
}

// checkRegistrationEnabled refuses new work while the scheduler's configuration rejects job registration, except from a management token.
func checkRegistrationEnabled(r *route.Request) error {
	manager := r.Caller.Accessor != "" && r.Caller.Authorizer.Allows(acl.ACLWrite.Need())
	if settings.Get(r.State).RejectJobRegistration && !manager {
		return wire.Errorf(http.StatusServiceUnavailable, "job registration, dispatch, and scale are disabled by the scheduler configuration")
	}
	return nil
}
