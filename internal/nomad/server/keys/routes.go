package keys

import (
	"crypto/x509"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
)

const jwksPath = "/.well-known/jwks.json"

// Routes returns the routes that sign and verify workload identities.
func (ring *Ring) Routes() []route.Route {
	const public = "third parties verify identities with it"
	watch := route.Watching(Table.Topic())
	return []route.Route{{
		Pattern: "GET " + jwksPath, Doc: "List the public keys that verify workload identities", Public: public, Watch: watch, Handle: ring.publicKeys,
	}, {
		Pattern: "GET /.well-known/openid-configuration", Doc: "Describe the issuer of workload identities, if `oidc_issuer` is set",
		Public: public, Runs: route.OnAnyServer, Handle: ring.discovery,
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
