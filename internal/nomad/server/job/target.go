package job

import (
	"cmp"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// bodyTarget holds the fields by which the body of a request about a job may say again where it is meant for.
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
