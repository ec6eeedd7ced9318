package provider

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"muster/internal/acl"
)

type keys struct {
	Datacenter string     `tfsdk:"datacenter"`
	Keys       []keyBlock `tfsdk:"key"`
}

type keyBlock struct {
	subkeyBlock
	Delete bool `tfsdk:"delete"`
}

var optionalFlags = schema.NumberAttribute{Optional: true} // of 64 bits, unsigned

var keysKind = kind[keys]{
	name:       "keys",
	attributes: attributes{"datacenter": defaultedName},
	blocks:     blocks{"key": setOf(attributes{"path": requiredName, "value": requiredText, "flags": optionalFlags, "delete": optionalSwitch}, nil)},
	datacenter: func(m *keys) *string { return &m.Datacenter },

	validate: func(m *keys) ([]string, error) {
		_, err := m.entries()
		return nil, err
	},
	toRead:   func(m *keys) []demand { return onKeys(acl.KeyRead, m.paths()) },
	toWrite:  func(m, old *keys) []demand { return m.since(old).demands() },
	toRemove: func(m *keys) []demand { return new(keys).since(m).demands() },

	identify: (*keys).identify,
	read:     (*keys).read,
	write:    func(m *keys, s site, old *keys) error { return m.since(old).apply(s) },
	remove:   func(m *keys, s site) error { return new(keys).since(m).apply(s) },
}

func (m *keys) entries() (_ entries, err error) {
	e := entries{}
	for _, key := range m.Keys {
		invalid := e.add(key.Path, kvEntry{key.Value, key.Flags})
		err = cmp.Or(err, invalid)
	}
	return e, err
}

func (m *keys) paths() []string {
	e, _ := m.entries()
	return slices.Sorted(maps.Keys(e))
}

func (m *keys) since(old *keys) kvChange {
	old = cmp.Or(old, new(keys))
	before, _ := old.entries() // both have passed validate
	after, _ := m.entries()
	return between(before, after, func(path string) bool {
		return slices.ContainsFunc(old.Keys, func(key keyBlock) bool { return key.Path == path && key.Delete })
	})
}

func (m *keys) identify(id string) error {
	for path := range strings.SplitSeq(id, ",") {
		if path == "" {
			return errors.New("it must be keys with commas between them")
		}
		m.Keys = append(m.Keys, keyBlock{subkeyBlock: subkeyBlock{Path: path}})
	}
	_, err := m.entries()
	return err
}

func (m *keys) read(s site) error {
	stored, err := readKeys(s, m.paths())
	if err != nil {
		return err
	}
	if len(stored) == 0 && len(m.Keys) > 0 {
		return errGone
	}
	var found []keyBlock
	for _, key := range m.Keys {
		if e, exists := stored[key.Path]; exists {
			found = append(found, keyBlock{subkeyBlock{key.Path, e.text(), e.flags}, key.Delete})
		}
	}
	m.Keys = found
	return nil
}
