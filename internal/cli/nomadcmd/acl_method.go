package nomadcmd

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var methodCommand = &command.Command{
	Name:    "auth-method",
	Summary: "Manage the providers and issuers that logins come from",
	Sub: []*command.Command{
		{
			Name:     "create",
			Summary:  "Create an auth method",
			Examples: []string{"-name sso -type OIDC -token-locality local -max-token-ttl 8h -default -config @sso.json"},
			Reach:    command.Scheduler,
			Setup: withFlags(formats, func(f *command.Flags) action {
				name := f.String("name", "", "The method's `name`")
				edit := declareMethod(f)
				return func(c *call) error {
					method := &api.ACLAuthMethod{Name: *name}
					if err := edit(c, method); err != nil {
						return err
					}
					method, _, err := c.api.ACLAuthMethods().Create(method, nil)
					return show(c, method, err, describeMethod)
				}
			}),
		},
		{
			Name:     "update",
			Args:     "NAME",
			Summary:  "Change what the options mention",
			Examples: []string{"-max-token-ttl 1h sso"},
			Reach:    command.Scheduler,
			Setup: withFlags(formats, func(f *command.Flags) action {
				edit := declareMethod(f)
				return func(c *call) error {
					method, _, err := c.api.ACLAuthMethods().Get(url.PathEscape(c.Arg(0)), nil)
					if err != nil {
						return err
					}
					method.Config = nil // the servers keep it
					if err := edit(c, method); err != nil {
						return err
					}
					method, _, err = c.api.ACLAuthMethods().Update(method, nil)
					return show(c, method, err, describeMethod)
				}
			}),
		},
		{
			Name:     "list",
			Summary:  "List auth methods",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				return view[*api.ACLAuthMethodListStub]{
					empty:  "No ACL auth methods found",
					header: "Name|Type|Default",
					row:    func(m *api.ACLAuthMethodListStub) row { return row{m.Name, m.Type, m.Default} },
				}.list(c, c.api.ACLAuthMethods().List)
			}),
		},
		{
			Name:     "info",
			Args:     "NAME",
			Summary:  "Print an auth method",
			Examples: []string{"sso"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				method, _, err := c.api.ACLAuthMethods().Get(url.PathEscape(c.Arg(0)), nil)
				return show(c, method, err, describeMethod)
			}),
		},
		{
			Name:     "delete",
			Args:     "NAME",
			Summary:  "Delete an auth method, with its binding rules and tokens",
			Examples: []string{"sso"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(noShared, func(c *call) error {
				_, err := c.api.ACLAuthMethods().Delete(url.PathEscape(c.Arg(0)), nil)
				return c.printSuccess(err, "ACL auth method %s successfully deleted", c.Arg(0))
			}),
		},
	},
}

// declareMethod declares an auth method's flags, and returns the function that applies the given ones to a method.
func declareMethod(f *command.Flags) func(*call, *api.ACLAuthMethod) error {
	kind := f.String("type", "", "The method's type, `OIDC|JWT`")
	locality := f.String("token-locality", "", "Whether its tokens are `local|global`")
	format := f.String("token-name-format", "", "The `format` of its tokens' names, which may hold ${value.NAME}")
	ttl := f.Duration("max-token-ttl", 0, "How long its tokens last")
	isDefault := f.Bool("default", false, "Use it for a login that names no method")
	config := f.String("config", "", "Its configuration, as `JSON`, @FILE or - for standard input")
	return func(c *call, m *api.ACLAuthMethod) (err error) {
		m.Type = cmp.Or(strings.ToUpper(*kind), m.Type)
		m.TokenLocality = cmp.Or(*locality, m.TokenLocality)
		m.TokenNameFormat = cmp.Or(*format, m.TokenNameFormat)
		m.MaxTokenTTL = cmp.Or(*ttl, m.MaxTokenTTL)
		if f.Given("default") {
			m.Default = *isDefault
		}
		if f.Given("config") {
			if m.Config, err = readMethodConfig(c, *config); err != nil {
				return fmt.Errorf("-config: %w", err)
			}
		}
		return nil
	}
}

// readMethodConfig refuses an unknown key, which may be a misspelt restriction. The library's own decoding would drop it.
func readMethodConfig(c *call, source string) (*api.ACLAuthMethodConfig, error) {
	text, err := c.Document(source)
	if err != nil {
		return nil, err
	}
	config := &api.ACLAuthMethodConfig{OIDCEnablePKCE: true} // the library always sends this key, and false draws a warning
	var given, known map[string]json.RawMessage
	all, _ := json.Marshal(config)
	if err := cmp.Or(json.Unmarshal([]byte(text), &given), json.Unmarshal(all, &known), json.Unmarshal([]byte(text), config)); err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(known)), func(name string) bool { return strings.EqualFold(name, key) }) {
			return nil, fmt.Errorf("unknown key %.64q", key)
		}
	}
	config.OIDCEnablePKCE = config.OIDCEnablePKCE && config.OIDCClientID != ""
	return config, nil
}

func describeMethod(c *call, m *api.ACLAuthMethod) {
	c.fields(
		"Name", m.Name,
		"Type", m.Type,
		"Locality", m.TokenLocality,
		"Max Token TTL", m.MaxTokenTTL.String(),
		"Token Name Format", m.TokenNameFormat,
		"Default", m.Default,
		"Create Index", m.CreateIndex,
		"Modify Index", m.ModifyIndex,
	)
	config := value(m.Config)
	c.heading("Auth Method Config")
	c.fields(
		"JWT Validation Public Keys", countOf(config.JWTValidationPubKeys),
		"JWKS URL", config.JWKSURL,
		"OIDC Discovery URL", config.OIDCDiscoveryURL,
		"OIDC Client ID", config.OIDCClientID,
		"OIDC Client Secret", config.OIDCClientSecret,
		"OIDC Disable UserInfo", config.OIDCDisableUserInfo,
		"OIDC Scopes", config.OIDCScopes,
		"Bound audiences", config.BoundAudiences,
		"Bound issuer", config.BoundIssuer,
		"Allowed redirects URIs", config.AllowedRedirectURIs,
		"Discovery CA pem", countOf(config.DiscoveryCaPem),
		"JWKS CA cert", config.JWKSCACert != "",
		"Signing algorithms", config.SigningAlgs,
		"Expiration Leeway", config.ExpirationLeeway.String(),
		"NotBefore Leeway", config.NotBeforeLeeway.String(),
		"ClockSkew Leeway", config.ClockSkewLeeway.String(),
		"Claim mappings", mappingList(config.ClaimMappings),
		"List claim mappings", mappingList(config.ListClaimMappings),
	)
}

// countOf stands for texts in PEM, which do not fit on a line.
func countOf(pems []string) string {
	if len(pems) == 0 {
		return ""
	}
	return fmt.Sprintf("%d (-json prints them)", len(pems))
}

func mappingList(mappings map[string]string) []string {
	return each(slices.Sorted(maps.Keys(mappings)), func(claim string) string { return "{" + claim + ": " + mappings[claim] + "}" })
}
