package job

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/state"
)

const maxPayload = 16 << 10 // of a dispatch, as in Nomad

func (svc *Service) dispatch(r *route.Request) (any, error) {
	var body api.JobDispatchRequest
	if err := decodeForJob(r, &body); err != nil {
		return nil, err
	}
	return svc.dispatchWith(r, body)
}

func (svc *Service) dispatchPayload(r *route.Request) (any, error) {
	payload, err := r.Bytes()
	if err = cmp.Or(err, checkRegistrationEnabled(r)); err != nil {
		return nil, err
	}
	return svc.dispatchWith(r, api.JobDispatchRequest{Payload: payload})
}

func (svc *Service) dispatchWith(r *route.Request, body api.JobDispatchRequest) (any, error) {
	parent := state.GetJob(r.State, RefInPath(r))
	switch {
	case parent == nil:
		return nil, wire.NotFound("parameterized job not found")
	case !parent.Parameterized:
		return nil, wire.BadRequest("Specified job %q is not a parameterized job", parent.ID)
	case parent.Stopped:
		return nil, wire.BadRequest("Specified job %q is stopped", parent.ID)
	case len(body.IdPrefixTemplate) > 128 || strings.ContainsFunc(body.IdPrefixTemplate, func(c rune) bool { return c <= ' ' || c == '/' }):
		return nil, wire.BadRequest("IdPrefixTemplate must be at most 128 bytes, with no space, slash or control character")
	}
	spec := parent.Current(r.State).Spec
	_, badPriority := svc.evalFor(state.TriggerJobRegister, body.Priority)
	if err := cmp.Or(badPriority, checkDispatch(spec.ParameterizedJob, body), checkCapabilities(r.State, spec)); err != nil {
		return nil, err
	}
	if body.IdPrefixTemplate != "" {
		body.IdPrefixTemplate += "-"
	}
	return state.DispatchJob.Run(r.Context(), r, state.DispatchRequest{
		JobRef: parent.JobRef, Prior: parent.SpecIndex, Suffix: fmt.Sprintf("/dispatch-%s%d-%.8s", body.IdPrefixTemplate, time.Now().Unix(), uuid.NewString()),
		Payload: body.Payload, Meta: body.Meta, Priority: body.Priority, IdempotencyToken: r.Query.Get("idempotency_token"),
	})
}

func checkDispatch(takes *api.ParameterizedJobConfig, body api.JobDispatchRequest) error {
	unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(body.Meta)), func(key string) bool {
		return slices.Contains(takes.MetaRequired, key) || slices.Contains(takes.MetaOptional, key)
	})
	missing := slices.DeleteFunc(slices.Clone(takes.MetaRequired), func(key string) bool {
		_, given := body.Meta[key]
		return given
	})
	switch {
	case takes.Payload == "required" && len(body.Payload) == 0:
		return wire.BadRequest("Payload is not provided but required by parameterized job")
	case takes.Payload == "forbidden" && len(body.Payload) > 0:
		return wire.BadRequest("Payload provided but forbidden by parameterized job")
	case len(body.Payload) > maxPayload:
		return wire.BadRequest("Payload exceeds maximum size; %d > %d", len(body.Payload), maxPayload)
	case len(unknown) > 0:
		return wire.BadRequest("Dispatch request included unpermitted metadata keys: %.128q", unknown)
	case len(missing) > 0:
		return wire.BadRequest("Dispatch did not provide required meta keys: %q", missing)
	}
	return nil
}
