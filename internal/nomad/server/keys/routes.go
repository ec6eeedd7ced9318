package keys

import (
	"cmp"
	"crypto/x509"
	"math"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
)

const jwksPath = "/.well-known/jwks.json"

// Routes returns the routes of the keyring and of workloads' identities.
func (ring *Ring) Routes() []route.Route {
	const public = "third parties verify identities with it"
	needs := func(p acl.Permission) []acl.Need { return []acl.Need{p.Need()} }
	watch := route.Watching(Table.Topic())
	return []route.Route{{
		Pattern: "GET " + jwksPath, Doc: "List the public keys that verify workload identities", Public: public, Watch: watch, Handle: ring.publicKeys,
	}, {
		Pattern: "GET /.well-known/openid-configuration", Doc: "Describe the issuer of workload identities, if `oidc_issuer` is set",
		Public: public, Runs: route.OnAnyServer, Handle: ring.discovery,
	}, {
		Pattern: "GET /v1/operator/keyring/keys", Doc: "List the root keys, without their material", Needs: needs(acl.NomadKeyringRead), Watch: watch, Handle: ring.list,
	}, {
		Pattern: "PUT /v1/operator/keyring/rotate", Doc: "Make a new root key (`?full`, `?publish_time`)", Needs: needs(acl.NomadKeyringRotate), Handle: ring.rotate,
	}, {
		Pattern: "DELETE /v1/operator/keyring/key/{id}", Doc: "Delete a root key that nothing uses (`?force`)", Needs: needs(acl.NomadKeyringDelete),
		Handle: func(r *route.Request) (any, error) {
			force, err := r.Bool("force")
			if err == nil {
				_, err = remove.Run(r.Context(), r, removal{r.PathValue("id"), force})
			}
			return struct{}{}, err
		},
	}, {
		Pattern: "PUT " + nodeapi.IdentityPath, Doc: "Sign an identity for a task on this node", For: route.Nodes, Handle: ring.issue,
	}}
}

func (ring *Ring) publicKeys(r *route.Request) (any, error) {
	s, err := ring.Ready(r)
	if err != nil {
		return nil, err
	}
	var set jose.JSONWebKeySet
	for k := range Table.Scan(s, "") {
		public, err := x509.ParsePKCS1PublicKey(k.Public)
		if err != nil {
			return nil, err
		}
		set.Keys = append(set.Keys, jose.JSONWebKey{Key: public, KeyID: k.KeyID, Algorithm: string(algorithm), Use: "sig"})
	}
	r.SetIndex(s.IndexOf(Table.Topic()))
	return set, nil
}

func (ring *Ring) discovery(*route.Request) (any, error) {
	if ring.Issuer == "" {
		return nil, wire.NotFound("OIDC Discovery endpoint disabled: set server.oidc_issuer")
	}
	return struct {
		Issuer        string   `json:"issuer"`
		Keys          string   `json:"jwks_uri"`
		Algorithms    []string `json:"id_token_signing_alg_values_supported"`
		ResponseTypes []string `json:"response_types_supported"`
		SubjectTypes  []string `json:"subject_types_supported"`
	}{ring.Issuer, strings.TrimSuffix(ring.Issuer, "/") + jwksPath, []string{string(algorithm)}, []string{"code"}, []string{"public"}}, nil
}

func (ring *Ring) list(r *route.Request) (any, error) {
	s, err := ring.Ready(r)
	if err != nil {
		return nil, err
	}
	var all []api.RootKeyMeta
	for k := range Table.Scan(s, "") {
		all = append(all, k.RootKeyMeta)
	}
	slices.SortFunc(all, func(a, b api.RootKeyMeta) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	r.SetIndex(s.IndexOf(Table.Topic()))
	return all, nil
}

func (ring *Ring) rotate(r *route.Request) (any, error) {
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
	if _, err := ring.Ready(r); err != nil {
		return nil, err
	}
	k, err := generate()
	if err != nil {
		return nil, err
	}
	k.PublishTime = int64(publishTime)
	if _, err = add.Run(r.Context(), r, addition{Key: k}); err == nil && publishTime == 0 {
		_, err = promote.Run(r.Context(), r, promotion{k.KeyID, full})
	}
	if err != nil {
		return nil, err
	}
	stored := Table.Get(ring.Server.Store().Snapshot(), k.KeyID)
	if stored == nil {
		return nil, wire.Conflict("another request has replaced the new key")
	}
	return struct{ Key api.RootKeyMeta }{stored.RootKeyMeta}, nil
}
