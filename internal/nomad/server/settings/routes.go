package settings

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// Routes returns the routes that read and change the configuration.
func Routes() []route.Route {
	const path = " /v1/operator/scheduler/configuration"
	return []route.Route{{
		Pattern: "GET" + path, Doc: "Read the scheduler's configuration", Needs: []acl.Need{acl.NomadOperatorRead.Need()}, Watch: route.Watching(Table.Topic()),
		Handle: func(r *route.Request) (any, error) {
			return api.SchedulerConfigurationResponse{SchedulerConfig: Get(r.State)}, nil
		},
	}, {
		Pattern: "PUT" + path, Doc: "Replace the scheduler's configuration (`?cas`)", Needs: []acl.Need{acl.NomadOperatorWrite.Need()}, Handle: replace,
	}}
}

func replace(r *route.Request) (any, error) {
	var c change
	if err := r.Decode(&c.Settings); err != nil {
		return nil, err
	}
	switch c.Settings.SchedulerAlgorithm {
	case "":
		c.Settings.SchedulerAlgorithm = DefaultRow.SchedulerAlgorithm
	case api.SchedulerAlgorithmBinpack, api.SchedulerAlgorithmSpread:
	default:
		return nil, wire.BadRequest("invalid scheduler algorithm %.64q: use binpack or spread", c.Settings.SchedulerAlgorithm)
	}
	if r.Query.Has("cas") {
		index, err := r.Uint("cas")
		if err != nil {
			return nil, err
		}
		c.CAS = &index
	}
	updated, err := set.Run(r.Context(), r, c)
	return api.SchedulerSetConfigurationResponse{Updated: updated}, err
}
