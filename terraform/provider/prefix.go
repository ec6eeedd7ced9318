package provider

import (
	"cmp"
	"fmt"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/client"
)

// A prefix owns every key under it.
type prefix struct {
	ID         string            `tfsdk:"id"`
	Datacenter string            `tfsdk:"datacenter"`
	Path       string            `tfsdk:"path_prefix"`
	Subkeys    map[string]string `tfsdk:"subkeys"`
	Blocks     []subkeyBlock     `tfsdk:"subkey"`
}

type subkeyBlock struct {
	Path  string `tfsdk:"path"`
	Value string `tfsdk:"value"`
	Flags uint64 `tfsdk:"flags"`
}

var prefixKind = kind[prefix]{
	name:       "key_prefix",
	attributes: attributes{"id": derivedText, "datacenter": defaultedName, "path_prefix": requiredName, "subkeys": optionalMap},
	blocks:     blocks{"subkey": setOf(attributes{"path": requiredText, "value": requiredText, "flags": optionalFlags}, nil)},
	replacedBy: []string{"path_prefix"},
	datacenter: func(m *prefix) *string { return &m.Datacenter },

	validate: func(m *prefix) ([]string, error) {
		_, err := m.entries()
		return nil, err
	},
	complete:    func(m, _, _ *prefix) { m.ID = m.Path },
	checkChange: (*prefix).checkChange,
	toRead:      func(m *prefix) []demand { return all(acl.KeyRead.Over(acl.Tree, m.Path)) },
	toWrite:     func(m, old *prefix) []demand { return m.since(old).demands() },
	toRemove:    func(m *prefix) []demand { return all(acl.KeyWrite.Over(acl.Tree, m.Path)) },

	identify: func(m *prefix, id string) error {
		m.ID, m.Path = id, id
		return nil
	},
	read:   (*prefix).read,
	write:  (*prefix).write,
	remove: func(m *prefix, s site) error { return s.delete("/v1/kv/" + client.EscapePath(m.Path) + "?recurse") },
}

func (m *prefix) entries() (_ entries, err error) {
	e := entries{}
	for path, value := range m.Subkeys {
		invalid := e.add(m.Path+path, kvEntry{value: value})
		err = cmp.Or(err, invalid)
	}
	for _, key := range m.Blocks {
		invalid := e.add(m.Path+key.Path, kvEntry{key.Value, key.Flags})
		err = cmp.Or(err, invalid)
	}
	return e, err
}

func (m *prefix) since(old *prefix) kvChange {
	before, _ := cmp.Or(old, new(prefix)).entries() // both have passed validate
	after, _ := m.entries()
	return between(before, after, func(string) bool { return true })
}

// checkChange tries to list a new prefix. Whether that needs key:list is a setting of the agent, which only agent:read would show.
func (m *prefix) checkChange(s site, old *prefix) (err error) {
	if old == nil && !isUnknown(m.Path) {
		_, err = readPrefix(s, m.Path)
	}
	return err
}

// read never finds a prefix gone: one with no keys is a prefix that has drifted.
func (m *prefix) read(s site) error {
	stored, err := readPrefix(s, m.Path)
	if err != nil {
		return err
	}
	inBlock := map[string]bool{}
	for _, key := range m.Blocks {
		inBlock[key.Path] = true
	}
	m.Subkeys = map[string]string{}
	m.Blocks = nil
	for key, e := range stored {
		if path := strings.TrimPrefix(key, m.Path); inBlock[path] || e.flags != 0 {
			m.Blocks = append(m.Blocks, subkeyBlock{path, e.text(), e.flags})
		} else {
			m.Subkeys[path] = e.text()
		}
	}
	return nil
}

func (m *prefix) write(s site, old *prefix) error {
	change := m.since(old)
	if old == nil {
		stored, err := readPrefix(s, m.Path)
		if err != nil {
			return err
		}
		if others := between(stored, change.set, func(string) bool { return true }).remove; len(others) > 0 {
			return fmt.Errorf("%q holds keys that the next apply would delete, such as %q: import the prefix, or choose another", m.Path, others[0])
		}
	}
	return change.apply(s)
}
