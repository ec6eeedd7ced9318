package login

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"

	"muster/internal/acl"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/auth/login/oidcauth"
)

// clientKeys are the keys about an OIDC client that both APIs spell alike.
type clientKeys struct {
	OIDCClientID        string           `json:",omitempty"`
	OIDCClientSecret    acl.Secret       `json:",omitempty"` // it is encoded as a placeholder
	OIDCClientAssertion *json.RawMessage `json:",omitempty"`
	OIDCScopes          []string         `json:",omitempty"`
	OIDCDisableUserInfo bool             `json:",omitempty"`
	AllowedRedirectURIs []string         `json:",omitempty"`
}

func clientKeysOf(c *oidcauth.Config) clientKeys {
	return clientKeys{OIDCClientID: c.ClientID, OIDCClientSecret: c.ClientSecret, OIDCScopes: c.Scopes, OIDCDisableUserInfo: c.DisableUserInfo, AllowedRedirectURIs: c.RedirectURIs}
}

func (k clientKeys) config() (oidcauth.Config, error) {
	if k.OIDCClientAssertion != nil {
		return oidcauth.Config{}, errors.New("Muster lacks OIDCClientAssertion: use OIDCClientSecret, or neither for a public client")
	}
	return oidcauth.Config{ClientID: k.OIDCClientID, ClientSecret: k.OIDCClientSecret, Scopes: k.OIDCScopes, DisableUserInfo: k.OIDCDisableUserInfo, RedirectURIs: k.AllowedRedirectURIs}, nil
}

// A ConsulConfig is the Config of a method of type jwt or oidc on the Consul API.
type ConsulConfig struct {
	jwtauth.Config
	clientKeys
	OIDCClientUsePKCE  *bool    `json:",omitempty"`
	OIDCACRValues      []string `json:",omitempty"`
	VerboseOIDCLogging bool     `json:",omitempty"`
}

// ConsulConfig returns the Config that the Consul API shows.
func (m *Method) ConsulConfig() ConsulConfig {
	client := cmp.Or(m.OIDC, new(oidcauth.Config))
	return ConsulConfig{m.Config, clientKeysOf(client), client.PKCE, client.ACRValues, m.Verbose}
}

// decodeConfig refuses a key that it does not know, which may be a misspelt restriction.
func decodeConfig(text []byte, into any) error {
	if len(text) == 0 {
		return nil
	}
	in := json.NewDecoder(bytes.NewReader(text))
	in.DisallowUnknownFields()
	return in.Decode(into)
}

// ParseConfig reads and checks the Consul API's Config for a method of m's Type.
func (m *Method) ParseConfig(text []byte) (err error) {
	if m.Type == "kubernetes" {
		m.Kubernetes, err = kubeauth.ParseConfig(text)
		return err
	}
	var c ConsulConfig
	if err := decodeConfig(text, &c); err != nil {
		return err
	}
	client, err := c.config()
	if err != nil {
		return err
	}
	client.PKCE = c.OIDCClientUsePKCE
	client.ACRValues = c.OIDCACRValues
	m.Verbose = c.VerboseOIDCLogging
	return m.setConfig(c.Config, client)
}

// setConfig checks and sets the configuration of a method of type jwt or oidc.
func (m *Method) setConfig(checks jwtauth.Config, client oidcauth.Config) error {
	m.Config = checks
	m.OIDC = nil
	if m.Type != typeOIDC {
		if !client.IsZero() {
			return errors.New("AllowedRedirectURIs and the keys that begin with OIDC, but for the discovery's, need the Type oidc")
		}
		return checks.Check()
	}
	if checks.OIDCDiscoveryURL == "" {
		return errors.New("OIDCDiscoveryURL is missing")
	}
	m.OIDC = &client
	return cmp.Or(checks.Check(), client.Check())
}

// nomadHidden is what the Nomad API shows in place of a client secret.
const nomadHidden = "redacted"

// HidesClientSecret reports whether the method has a reply's placeholder for its client secret.
func (m *Method) HidesClientSecret() bool {
	return m.OIDC != nil && (m.OIDC.ClientSecret == acl.Hidden || m.OIDC.ClientSecret == nomadHidden)
}

// keepClientSecret gives m the stored method's client secret if m has the placeholder, as a method that was read and written back does.
func (m *Method) keepClientSecret(stored *Method) error {
	if !m.HidesClientSecret() {
		return nil
	}
	if stored == nil || stored.OIDC == nil || stored.Config.OIDCDiscoveryURL != m.Config.OIDCDiscoveryURL {
		return errors.New("OIDCClientSecret is the placeholder that replies show: a new method, or one with another OIDCDiscoveryURL, needs the secret itself")
	}
	m.OIDC.ClientSecret = stored.OIDC.ClientSecret
	return nil
}

// warnings says what in a method's configuration is probably not meant.
func (m *Method) warnings() []string {
	if m.OIDC == nil {
		return nil
	}
	return m.OIDC.Warnings(m.Config.OIDCDiscoveryURL)
}
