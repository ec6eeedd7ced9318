package rotation

import (
	"cmp"
	"math"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/keys"
)

type handlers struct{ ring *keys.Ring }

// Routes returns the routes by which operators list, rotate and delete root keys.
func Routes(ring *keys.Ring) []route.Route {
	h := handlers{ring}
	needs := func(p acl.Permission) []acl.Need { return []acl.Need{p.Need()} }
	watch := route.Watching(keys.Table.Topic())
	return []route.Route{{
		Pattern: "GET /v1/operator/keyring/keys", Doc: "List the root keys, without their material", Needs: needs(acl.NomadKeyringRead), Watch: watch, Handle: h.list,
	}, {
		Pattern: "PUT /v1/operator/keyring/rotate", Doc: "Make a new root key (`?full`, `?publish_time`)", Needs: needs(acl.NomadKeyringRotate), Handle: h.rotate,
	}, {
		Pattern: "DELETE /v1/operator/keyring/key/{id}", Doc: "Delete a root key that nothing uses (`?force`)", Needs: needs(acl.NomadKeyringDelete),
		Handle: func(r *route.Request) (any, error) {
			force, err := r.Bool("force")
			if err == nil {
				_, err = remove.Run(r.Context(), r, removal{r.PathValue("id"), force})
			}
			return struct{}{}, err
		},
	}}
}

func (h handlers) list(r *route.Request) (any, error) {
	s, err := h.ring.Ready(r)
	if err != nil {
		return nil, err
	}
	var all []api.RootKeyMeta
	for k := range keys.Table.Scan(s, "") {
		all = append(all, k.RootKeyMeta)
	}
	slices.SortFunc(all, func(a, b api.RootKeyMeta) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	r.SetIndex(s.IndexOf(keys.Table.Topic()))
	return all, nil
}

func (h handlers) rotate(r *route.Request) (any, error) {
	full, badFull := r.Bool("full")
	publishTime, err := r.Uint("publish_time")
	switch algo := api.EncryptionAlgorithm(r.Query.Get("algo")); {
	case badFull != nil || err != nil:
		return nil, cmp.Or(badFull, err)
	case algo != "" && algo != api.EncryptionAlgorithmAES256GCM:
		return nil, wire.BadRequest("unknown algorithm %.64q: use %s", algo, api.EncryptionAlgorithmAES256GCM)
	case publishTime > math.MaxInt64:
		return nil, wire.BadRequest("publish_time must be a time in Unix nanoseconds")
	case full && publishTime != 0:
		return nil, wire.BadRequest("a key cannot be prepublished and fully rotated at the same time")
	}
	if _, err := h.ring.Ready(r); err != nil {
		return nil, err
	}
	k, err := keys.Generate()
	if err != nil {
		return nil, err
	}
	k.PublishTime = int64(publishTime)
	_, err = keys.Add.Run(r.Context(), r, keys.AddRequest{Key: k})
	if err == nil && publishTime == 0 {
		_, err = keys.Promote.Run(r.Context(), r, keys.PromoteRequest{ID: k.KeyID, Full: full})
	}
	if err != nil {
		return nil, err
	}
	stored := keys.Table.Get(h.ring.Server.Store().Snapshot(), k.KeyID)
	if stored == nil {
		return nil, wire.Conflict("another request has replaced the new key")
	}
	return struct{ Key api.RootKeyMeta }{stored.RootKeyMeta}, nil
}
