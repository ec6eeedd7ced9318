package provider

import (
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework-validators/listvalidator"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
)

// A nomadAuthMethod is the muster_nomad_acl_auth_method resource, and also the body of its requests.
type nomadAuthMethod struct {
	ID              string              `tfsdk:"id" json:"-"`
	Name            string              `tfsdk:"name"`
	Type            string              `tfsdk:"type"`
	TokenLocality   string              `tfsdk:"token_locality"`
	TokenNameFormat string              `tfsdk:"token_name_format"`
	MaxTokenTTL     string              `tfsdk:"max_token_ttl"`
	Default         bool                `tfsdk:"default"`
	Blocks          []nomadMethodConfig `tfsdk:"config" json:"-"`
}

type nomadMethodConfig struct {
	JWTValidationPubKeys []string          `tfsdk:"jwt_validation_pub_keys"`
	JWKSURL              string            `tfsdk:"jwks_url"`
	JWKSCACert           string            `tfsdk:"jwks_ca_cert"`
	OIDCDiscoveryURL     string            `tfsdk:"oidc_discovery_url"`
	DiscoveryCaPem       []string          `tfsdk:"discovery_ca_pem"`
	OIDCClientID         string            `tfsdk:"oidc_client_id"`
	OIDCClientSecret     string            `tfsdk:"oidc_client_secret"`
	OIDCScopes           []string          `tfsdk:"oidc_scopes"`
	OIDCDisableUserInfo  bool              `tfsdk:"oidc_disable_userinfo"`
	AllowedRedirectURIs  []string          `tfsdk:"allowed_redirect_uris"`
	BoundAudiences       []string          `tfsdk:"bound_audiences"`
	BoundIssuer          []string          `tfsdk:"bound_issuer"`
	SigningAlgs          []string          `tfsdk:"signing_algs"`
	ExpirationLeeway     string            `tfsdk:"expiration_leeway" json:",omitempty"`
	NotBeforeLeeway      string            `tfsdk:"not_before_leeway" json:",omitempty"`
	ClockSkewLeeway      string            `tfsdk:"clock_skew_leeway" json:",omitempty"`
	ClaimMappings        map[string]string `tfsdk:"claim_mappings"`
	ListClaimMappings    map[string]string `tfsdk:"list_claim_mappings"`
	VerboseLogging       bool              `tfsdk:"verbose_logging"`
}

type sentNomadMethod struct {
	nomadAuthMethod
	Config nomadMethodConfig
}

var nomadAuthMethodKind = nomadACLKind(kind[nomadAuthMethod]{
	name: "nomad_acl_auth_method",
	attributes: attributes{
		"id": derivedText, "name": requiredName, "type": requiredChoice("JWT", "OIDC"), "default": optionalSwitch,
		"token_locality": nameOr("local"), "token_name_format": nameOr("${auth_method_type}-${auth_method_name}"),
		"max_token_ttl": schema.StringAttribute{Required: true, Validators: optionalDuration.Validators},
	},
	blocks: blocks{"config": schema.ListNestedBlock{
		Validators: []validator.List{listvalidator.IsRequired(), listvalidator.SizeBetween(1, 1)},
		NestedObject: schema.NestedBlockObject{Attributes: attributes{
			"jwt_validation_pub_keys": optionalList, "jwks_url": optionalText, "jwks_ca_cert": optionalText,
			"oidc_discovery_url": optionalText, "discovery_ca_pem": optionalList, "oidc_client_id": optionalText, "oidc_client_secret": optionalSecret,
			"oidc_scopes": optionalList, "oidc_disable_userinfo": optionalSwitch, "allowed_redirect_uris": optionalList,
			"bound_audiences": optionalList, "bound_issuer": optionalList, "signing_algs": optionalList,
			"expiration_leeway": optionalLeeway, "not_before_leeway": optionalLeeway, "clock_skew_leeway": optionalLeeway,
			"claim_mappings": optionalMap, "list_claim_mappings": optionalMap, "verbose_logging": optionalSwitch,
		}},
	}},
	replacedBy: []string{"name"},

	keepSpelling: func(m, old *nomadAuthMethod) { keepEqual(durationOf, &m.MaxTokenTTL, old.MaxTokenTTL) },
	complete:     func(m, _, _ *nomadAuthMethod) { m.ID = m.Name },

	identify: func(m *nomadAuthMethod, id string) error {
		m.ID, m.Name = id, id
		return nil
	},
	read:   (*nomadAuthMethod).read,
	write:  (*nomadAuthMethod).write,
	remove: func(m *nomadAuthMethod, s site) error { return s.delete(methodPath(m.Name)) },
})

func (m *nomadAuthMethod) read(s site) error {
	var stored sentNomadMethod
	if err := s.get(methodPath(m.Name), &stored); err != nil {
		return err
	}
	respell := func(text *string, was string) { *text = spellDuration(durationOf(*text), was) }
	was := only(m.Blocks)
	config := stored.Config
	config.OIDCClientSecret = secretIn(config.OIDCClientSecret, "redacted", was.OIDCClientSecret)
	respell(&config.ExpirationLeeway, was.ExpirationLeeway)
	respell(&config.NotBeforeLeeway, was.NotBeforeLeeway)
	respell(&config.ClockSkewLeeway, was.ClockSkewLeeway)
	respell(&stored.MaxTokenTTL, m.MaxTokenTTL)
	stored.ID = m.ID
	stored.Blocks = []nomadMethodConfig{config}
	*m = stored.nomadAuthMethod
	return nil
}

// write does not create a method over another, whose binding rules would then apply to this one's logins.
func (m *nomadAuthMethod) write(s site, old *nomadAuthMethod) error {
	if old == nil {
		if err := s.checkAbsent(methodPath(m.Name), fmt.Sprintf("the auth method %q", m.Name)); err != nil {
			return err
		}
	}
	return s.put(methodPath(m.Name), sentNomadMethod{*m, only(m.Blocks)}, nil)
}
