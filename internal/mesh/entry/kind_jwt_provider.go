package entry

import (
	"muster/internal/mesh/jwt"
	"muster/internal/store"
)

// JWTProvider is the kind that says how to verify the tokens that intentions ask for.
const JWTProvider Kind = "jwt-provider"

type providerDocument struct {
	*Header
	*jwt.Provider
}

func init() {
	register(kindSpec{
		name:     JWTProvider,
		level:    store.Level2,
		order:    8,
		initBody: func(e *Entry) { e.JWTProvider = new(jwt.Provider) },
		document: documentFunc[providerDocument](func(e *Entry) providerDocument { return providerDocument{&e.Header, e.JWTProvider} }),
		normalize: func(p *parser, e *Entry) {
			p.requireName(e.Name)
			p.requireNoError("JSONWebKeySet", e.JWTProvider.Validate())
			if p.err != nil {
				return
			}
			if remote := e.JWTProvider.JSONWebKeySet.Remote; remote != nil && remote.JWKSCluster != nil {
				p.warnNoEffect("JWKSCluster.DiscoveryType", remote.JWKSCluster.DiscoveryType != "", "Muster's proxy looks up the URI's host for each fetch")
			}
		},
		readNeeds: meshReadNeeds,
		writeNeed: meshWideWriteNeed,
	})
}
