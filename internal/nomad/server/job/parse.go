package job

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/jobspec"
)

func parse(r *route.Request) (any, error) {
	var body api.JobsParseRequest
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	// With no Dir, the file can read nothing of this machine.
	spec, err := jobspec.Parse(jobspec.Input{
		Name: "input.hcl", Source: []byte(body.JobHCL), VarFiles: []jobspec.File{{Name: "variables.hcl", Source: []byte(body.Variables)}},
	})
	if err != nil {
		return nil, wire.BadRequest("Failed to parse job: %v", err)
	}
	if body.Canonicalize {
		err = jobspec.Canonicalize(spec)
	}
	return spec, InvalidJob(err, nil)
}
