package provider

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"muster/internal/acl"
)

// A wantedKey asks for a key's value under a name.
type wantedKey struct {
	Name    string `tfsdk:"name"`
	Path    string `tfsdk:"path"`
	Default string `tfsdk:"default"`
}

var (
	foundMap   = schema.MapAttribute{Computed: true, ElementType: types.StringType}
	wantedKeys = schema.SetNestedBlock{NestedObject: schema.NestedBlockObject{
		Attributes: lookupAttributes{"name": requiredName, "path": requiredName, "default": optionalText},
	}}
)

type keysFound struct {
	Datacenter     string            `tfsdk:"datacenter"`
	Keys           []wantedKey       `tfsdk:"key"`
	ErrorOnMissing bool              `tfsdk:"error_on_missing_keys"`
	Var            map[string]string `tfsdk:"var"`
}

var keysLookup = lookup[keysFound]{
	name:       "keys",
	attributes: lookupAttributes{"datacenter": defaultedName, "error_on_missing_keys": optionalSwitch, "var": foundMap},
	blocks:     lookupBlocks{"key": wantedKeys},
	datacenter: func(m *keysFound) *string { return &m.Datacenter },
	read: func(m *keysFound, s site) error {
		var paths []string
		for _, key := range m.Keys {
			paths = append(paths, key.Path)
		}
		if err := s.require(onKeys(acl.KeyRead, paths)...); err != nil {
			return err
		}
		stored, err := readKeys(s, paths)
		if err != nil {
			return err
		}
		values, err := stored.values("")
		if err == nil {
			m.Var, err = pick(values, m.Keys, m.ErrorOnMissing)
		}
		return err
	},
}

type prefixFound struct {
	Datacenter string            `tfsdk:"datacenter"`
	Path       string            `tfsdk:"path_prefix"`
	Keys       []wantedKey       `tfsdk:"subkey"`
	Subkeys    map[string]string `tfsdk:"subkeys"`
	Var        map[string]string `tfsdk:"var"`
}

var prefixLookup = lookup[prefixFound]{
	name:       "key_prefix",
	attributes: lookupAttributes{"datacenter": defaultedName, "path_prefix": requiredText, "subkeys": foundMap, "var": foundMap},
	blocks:     lookupBlocks{"subkey": wantedKeys},
	datacenter: func(m *prefixFound) *string { return &m.Datacenter },
	read: func(m *prefixFound, s site) error {
		if err := s.require(demand{acl.KeyRead.Over(acl.Tree, m.Path)}); err != nil {
			return err
		}
		stored, err := readPrefix(s, m.Path)
		if err != nil {
			return err
		}
		if m.Subkeys, err = stored.values(m.Path); err == nil {
			m.Var, err = pick(m.Subkeys, m.Keys, false)
		}
		return err
	},
}

// values returns the values by their keys, less prefix.
func (e entries) values(prefix string) (map[string]string, error) {
	values := map[string]string{}
	for key, content := range e {
		if !utf8.ValidString(content.value) {
			return nil, fmt.Errorf("the value of %q is not UTF-8 text, which is all that Terraform can hold", key)
		}
		values[strings.TrimPrefix(key, prefix)] = content.value
	}
	return values, nil
}

func pick(values map[string]string, wanted []wantedKey, errorOnMissing bool) (map[string]string, error) {
	picked := map[string]string{}
	for _, key := range wanted {
		value, exists := values[key.Path]
		if _, twice := picked[key.Name]; twice {
			return nil, fmt.Errorf("the name %q is given twice", key.Name)
		}
		if !exists && key.Default == "" && errorOnMissing {
			return nil, fmt.Errorf("the key %q does not exist", key.Path)
		}
		if !exists {
			value = key.Default
		}
		picked[key.Name] = value
	}
	return picked, nil
}
