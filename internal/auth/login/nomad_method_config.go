package login

import (
	"cmp"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"muster/internal/api/wire"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/oidcauth"
	"muster/internal/store"
)

// nomadConfig is an auth method's Config on the Nomad API.
type nomadConfig struct {
	JWTValidationPubKeys []string
	JWKSURL, JWKSCACert  string
	OIDCDiscoveryURL     string
	DiscoveryCaPem       []string
	SigningAlgs          []jose.SignatureAlgorithm
	BoundAudiences       []string
	BoundIssuer          []string
	ExpirationLeeway     wire.Duration
	NotBeforeLeeway      wire.Duration
	ClockSkewLeeway      wire.Duration
	ClaimMappings        map[string]string
	ListClaimMappings    map[string]string
	OIDCEnablePKCE       *bool `json:",omitempty"`
	VerboseLogging       bool
	clientKeys
}

// nomadConfigReply shows Nomad's placeholder for the client secret.
type nomadConfigReply struct {
	nomadConfig
	OIDCClientSecret string
}

// A NomadMethod is an auth method as the Nomad API shows it.
type NomadMethod struct {
	nomadMethodStub
	TokenLocality, TokenNameFormat string
	MaxTokenTTL                    wire.Duration
	Config                         nomadConfigReply
	times
	MadeThroughConsul bool `json:",omitempty"` // Muster's own
}

type nomadMethodStub struct {
	Name, Type string
	Default    bool
	store.Stamp
}

func (m *Method) nomadStub() nomadMethodStub {
	return nomadMethodStub{m.Name, m.nomadType(), m.Nomad.Default, m.Stamp}
}

// NomadReply returns the method as the Nomad API shows it, which is without its client secret.
func (m *Method) NomadReply() *NomadMethod {
	c := m.Config
	client := cmp.Or(m.OIDC, new(oidcauth.Config))
	config := nomadConfigReply{nomadConfig: nomadConfig{
		JWTValidationPubKeys: c.JWTValidationPubKeys, JWKSURL: c.JWKSURL, JWKSCACert: c.JWKSCACert,
		OIDCDiscoveryURL: c.OIDCDiscoveryURL, DiscoveryCaPem: m.Nomad.DiscoveryCAs, SigningAlgs: c.JWTSupportedAlgs,
		BoundAudiences: c.BoundAudiences, BoundIssuer: c.Issuers(),
		ExpirationLeeway: c.ExpirationLeeway, NotBeforeLeeway: c.NotBeforeLeeway, ClockSkewLeeway: c.ClockSkewLeeway,
		ClaimMappings: c.ClaimMappings, ListClaimMappings: c.ListClaimMappings,
		OIDCEnablePKCE: client.PKCE, VerboseLogging: m.Verbose, clientKeys: clientKeysOf(client),
	}}
	if !m.isNomads() && c.OIDCDiscoveryCACert != "" {
		config.DiscoveryCaPem = []string{c.OIDCDiscoveryCACert}
	}
	if client.ClientSecret != "" {
		config.OIDCClientSecret = nomadHidden
	}
	return &NomadMethod{m.nomadStub(), cmp.Or(m.TokenLocality, "local"), cmp.Or(m.TokenNameFormat, nomadNameFormat), m.MaxTokenTTL, config, m.Nomad.times, !m.isNomads()}
}

// ParseNomadConfig reads and checks the Nomad API's Config for a method of m's Type.
func (m *Method) ParseNomadConfig(text []byte) error {
	var c nomadConfig
	if err := decodeConfig(text, &c); err != nil {
		return err
	}
	client, err := c.config()
	if err != nil {
		return err
	}
	client.PKCE = c.OIDCEnablePKCE
	m.Verbose = c.VerboseLogging
	m.Nomad.DiscoveryCAs = c.DiscoveryCaPem
	return m.setConfig(jwtauth.Config{
		JWTValidationPubKeys: c.JWTValidationPubKeys, JWKSURL: c.JWKSURL, JWKSCACert: c.JWKSCACert,
		OIDCDiscoveryURL: c.OIDCDiscoveryURL, OIDCDiscoveryCACert: strings.Join(c.DiscoveryCaPem, "\n"), JWTSupportedAlgs: c.SigningAlgs,
		BoundAudiences: c.BoundAudiences, BoundIssuers: c.BoundIssuer,
		ExpirationLeeway: c.ExpirationLeeway, NotBeforeLeeway: c.NotBeforeLeeway, ClockSkewLeeway: c.ClockSkewLeeway,
		ClaimMappings: c.ClaimMappings, ListClaimMappings: c.ListClaimMappings,
	}, client)
}
