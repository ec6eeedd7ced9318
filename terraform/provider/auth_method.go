package provider

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/auth/login"
	"muster/internal/lib/hcltree"
)

type authMethod struct {
	ID              string `tfsdk:"id"`
	Datacenter      string `tfsdk:"datacenter"`
	Name            string `tfsdk:"name"`
	Type            string `tfsdk:"type"`
	DisplayName     string `tfsdk:"display_name"`
	Description     string `tfsdk:"description"`
	MaxTokenTTL     string `tfsdk:"max_token_ttl"`
	TokenLocality   string `tfsdk:"token_locality"`
	TokenNameFormat string `tfsdk:"token_name_format"`
	Config          string `tfsdk:"config_json"`
	// The secrets are apart from Config so that a plan can hide them and show the rest.
	ClientSecret string `tfsdk:"oidc_client_secret"`
	AccountJWT   string `tfsdk:"service_account_jwt"`
}

type sentAuthMethod struct {
	Name, Type, DisplayName, Description string
	TokenLocality, TokenNameFormat       string
	MaxTokenTTL                          wire.Duration
	Config                               json.RawMessage
}

const (
	clientSecretKey = "OIDCClientSecret"
	accountJWTKey   = "ServiceAccountJWT"
)

var authMethodKind = aclKind(kind[authMethod]{
	name: "acl_auth_method",
	attributes: attributes{
		"id": assignedText, "datacenter": defaultedName, "name": requiredName, "type": requiredChoice("jwt", "oidc", "kubernetes"),
		"display_name": optionalText, "description": optionalText, "max_token_ttl": optionalDuration,
		"token_locality": nameOr("local"), "token_name_format": optionalText,
		"config_json": requiredName, "oidc_client_secret": optionalSecret, "service_account_jwt": optionalSecret,
	},
	replacedBy: []string{"name", "type"},
	datacenter: func(m *authMethod) *string { return &m.Datacenter },

	keepSpelling: func(m, old *authMethod) {
		keepEqual(durationOf, &m.MaxTokenTTL, old.MaxTokenTTL)
		if sameMethodConfig(m.Config, old.Config) {
			m.Config = old.Config
		}
	},
	waitsFor: []string{"type", "config_json", "oidc_client_secret", "service_account_jwt"},
	validate: func(m *authMethod) ([]string, error) {
		config, err := m.sentConfig()
		if err != nil {
			return nil, err
		}
		if err := (&login.Method{Type: login.MethodType(m.Type)}).ParseConfig(config); err != nil {
			return nil, fmt.Errorf("config_json: %w", err)
		}
		return nil, nil
	},

	identify: func(m *authMethod, id string) error {
		m.ID, m.Name = id, id
		return nil
	},
	read:   (*authMethod).read,
	write:  (*authMethod).write,
	remove: func(m *authMethod, s site) error { return s.delete(methodPath(m.Name)) },
})

func methodPath(name string) string { return "/v1/acl/auth-method/" + url.PathEscape(name) }

// sentConfig returns config_json with the secrets in it.
func (m *authMethod) sentConfig() (json.RawMessage, error) {
	tree, err := hcltree.Parse([]byte(m.Config))
	if err == nil {
		err = hcltree.CheckRepeats(tree)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("config_json: %w", err)
	case hasKey(tree, clientSecretKey) || hasKey(tree, accountJWTKey):
		return nil, errors.New("give a secret as oidc_client_secret or service_account_jwt, which plans hide, and not in config_json")
	}
	config, err := decodeObject([]byte(m.Config))
	if err != nil {
		return nil, fmt.Errorf("config_json is not JSON: %w", err)
	}
	if m.ClientSecret != "" {
		config[clientSecretKey] = m.ClientSecret
	}
	if m.AccountJWT != "" {
		config[accountJWTKey] = m.AccountJWT
	}
	return json.Marshal(config)
}

// sameMethodConfig reports whether two configurations differ only in white space, in the order and
// letter case of their keys, in keys that are empty, and in the spelling of durations.
func sameMethodConfig(a, b string) bool {
	first, badFirst := foldMethodConfig(a)
	second, badSecond := foldMethodConfig(b)
	return badFirst == nil && badSecond == nil && first == second
}

func foldMethodConfig(text string) (string, error) {
	config, err := decodeObject([]byte(text))
	if err != nil {
		return "", err
	}
	folded := map[string]any{}
	for key, value := range config {
		key = strings.ToLower(key)
		encoded, _ := json.Marshal(value) // It has just been decoded.
		var leeway wire.Duration
		if strings.HasSuffix(key, "leeway") && json.Unmarshal(encoded, &leeway) == nil {
			value = leeway
		}
		switch value {
		case "", false, wire.Duration(0):
		default:
			if string(encoded) != "{}" {
				folded[key] = value
			}
		}
	}
	return encodeObject(folded)
}

// secretIn returns what the state is to hold of a secret that a reply has as shown. placeholder is what replies show in its place.
func secretIn(shown, placeholder, was string) string {
	if shown == placeholder {
		return cmp.Or(was, placeholder)
	}
	return shown
}

func (m *authMethod) read(s site) error {
	var stored sentAuthMethod
	if err := s.get(methodPath(m.Name), &stored); err != nil {
		return err
	}
	m.Type = stored.Type
	m.DisplayName = stored.DisplayName
	m.Description = stored.Description
	m.MaxTokenTTL = spellDuration(time.Duration(stored.MaxTokenTTL), m.MaxTokenTTL)
	m.TokenLocality = cmp.Or(stored.TokenLocality, "local")
	m.TokenNameFormat = stored.TokenNameFormat

	config, err := decodeObject(stored.Config)
	if err != nil {
		return err
	}
	takeSecret := func(key, was string) string {
		shown, _ := config[key].(string)
		delete(config, key)
		return secretIn(shown, acl.Hidden, was)
	}
	m.ClientSecret = takeSecret(clientSecretKey, m.ClientSecret)
	m.AccountJWT = takeSecret(accountJWTKey, m.AccountJWT)
	text, err := encodeObject(config)
	if !sameMethodConfig(text, m.Config) {
		m.Config = text
	}
	return err
}

func (m *authMethod) write(s site, old *authMethod) error {
	config, err := m.sentConfig()
	if err != nil {
		return err
	}
	m.ID = m.Name
	target := "/v1/acl/auth-method"
	if old != nil {
		target = methodPath(m.Name)
	}
	return s.put(target, sentAuthMethod{
		Name: m.Name, Type: m.Type, DisplayName: m.DisplayName, Description: m.Description, TokenLocality: m.TokenLocality,
		TokenNameFormat: m.TokenNameFormat, MaxTokenTTL: wire.Duration(durationOf(m.MaxTokenTTL)), Config: config,
	}, nil)
}
