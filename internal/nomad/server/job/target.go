package job

import (
	"cmp"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// bodyTarget holds the fields by which the body of a request about a job may repeat what its URL names.
type bodyTarget struct{ JobID, Namespace, Region string }

// checkBodyTarget refuses a body that names another job, namespace or region than the URL does.
func checkBodyTarget(r *route.Request) error {
	var body bodyTarget
	if err := r.DecodeOptional(&body); err != nil {
		return err
	}
	if body.JobID != "" && body.JobID != RefInPath(r).ID {
		return wire.BadRequest("Job ID does not match name")
	}
	return cmp.Or(r.CheckNamespace("its body", body.Namespace), checkRegion(r, body.Region))
}

// checkRegion lets "global" pass, which clients write where the user named no region.
func checkRegion(r *route.Request, region string) error {
	if region == api.GlobalRegion {
		return nil
	}
	return r.CheckRegion(region)
}

// decodeForJob decodes the body of a request that creates work for the job in its path. It
// refuses a body that names another job, and any request while registration is disabled.
func decodeForJob(r *route.Request, body any) error {
	if err := r.Decode(body); err != nil {
		return err
	}
	if err := checkBodyTarget(r); err != nil {
		return err
	}
	return checkRegistrationEnabled(r)
}
