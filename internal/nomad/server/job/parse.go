package job

import (
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/jobspec"
)

func parse(r *route.Request) (any, error) {
	var body struct {
		api.JobsParseRequest
		// VariableFlags is Muster's own. With it, a stored submission can be parsed as it was.
		VariableFlags map[string]string
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	// With no Dir, the file can read nothing of this machine.
	in := jobspec.Input{Name: "input.hcl", Source: []byte(body.JobHCL)}
	if body.Variables != "" {
		in.VarFiles = []jobspec.File{{Name: "variables.hcl", Source: []byte(body.Variables)}}
	}
	for _, name := range slices.Sorted(maps.Keys(body.VariableFlags)) {
		in.Vars = append(in.Vars, name+"="+body.VariableFlags[name])
	}
	spec, err := jobspec.Parse(in)
	if err != nil {
		return nil, wire.BadRequest("Failed to parse job: %v", err)
	}
	if body.Canonicalize {
		err = jobspec.Canonicalize(spec)
	}
	return spec, InvalidJob(err, nil)
}
