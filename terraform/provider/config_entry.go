package provider

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"muster/internal/api/client"
	"muster/internal/lib/hcltree"
	"muster/internal/mesh/entry"
)

type configEntry struct {
	ID     string `tfsdk:"id"`
	Kind   string `tfsdk:"kind"`
	Name   string `tfsdk:"name"`
	Config string `tfsdk:"config_json"`
	// PrivateKey is an inline-certificate's. It is apart from Config so that a plan can hide it and show the rest.
	PrivateKey string `tfsdk:"private_key"`
}

var configEntryKind = kind[configEntry]{
	name:       "config_entry",
	attributes: attributes{"id": assignedText, "kind": requiredName, "name": requiredName, "config_json": optionalText, "private_key": optionalSecret},
	replacedBy: []string{"kind", "name"},
	global:     always[configEntry],

	keepSpelling: func(m, old *configEntry) {
		if strings.EqualFold(m.Kind, old.Kind) {
			m.Kind = old.Kind
		}
		edited := *old
		edited.Config = m.Config
		if was, err := old.body(); err == nil && m.Config != "" && old.Config != "" && edited.says(was) {
			m.Config = old.Config
		}
	},
	waitsFor: []string{"kind", "name", "config_json", "private_key"},
	validate: func(m *configEntry) ([]string, error) {
		_, warnings, err := m.parse()
		return warnings, err
	},
	toRead:   (*configEntry).toRead,
	toWrite:  (*configEntry).toWrite,
	toRemove: (*configEntry).toRemove,

	identify: (*configEntry).identify,
	read:     (*configEntry).read,
	write:    (*configEntry).write,
	remove:   func(m *configEntry, s site) error { return s.delete(m.target()) },
}

// parse returns the entry as a server would store it.
func (m *configEntry) parse() (*entry.Entry, []string, error) {
	kind, err := entry.ParseKind(m.Kind)
	if err != nil {
		return nil, nil, err
	}
	tree, err := hcltree.Parse([]byte(m.Config))
	if err != nil {
		return nil, nil, fmt.Errorf("config_json: %w", err)
	}
	holdsKey := kind == entry.InlineCertificate
	switch {
	case holdsKey && hasKey(tree, "PrivateKey"):
		return nil, nil, errors.New("give the key as private_key, which plans hide, and not as PrivateKey in config_json")
	case holdsKey != (m.PrivateKey != ""):
		return nil, nil, errors.New("an inline-certificate needs private_key, and no other kind takes it")
	case holdsKey:
		addKey(tree, "PrivateKey", m.PrivateKey)
	}
	addKey(tree, "Kind", m.Kind)
	addKey(tree, "Name", m.Name)
	e, warnings, err := entry.Decode(tree)
	if err != nil {
		return nil, nil, fmt.Errorf("config_json: %w", err)
	}
	if e.Kind != kind || e.Name != m.Name {
		return nil, nil, fmt.Errorf("the entry would be %s/%s, which kind and name do not say", e.Kind, e.Name)
	}
	return e, warnings, nil
}

func hasKey(tree *hcltree.Value, name string) bool {
	return slices.ContainsFunc(tree.Fields, func(f hcltree.Field) bool { return hcltree.Fold(f.Name) == hcltree.Fold(name) })
}

// addKey gives tree a key that it lacks.
func addKey(tree *hcltree.Value, name, text string) {
	if !hasKey(tree, name) {
		tree.Fields = append(tree.Fields, hcltree.Field{Name: name, Line: 1, Value: &hcltree.Value{Kind: hcltree.String, Line: 1, Text: text}})
	}
}

// body returns what the entry says, in the one spelling that entryBody gives.
func (m *configEntry) body() (string, error) {
	e, _, err := m.parse()
	if err != nil {
		return "", err
	}
	document, err := e.MarshalJSON()
	if err != nil {
		return "", err
	}
	return entryBody(document)
}

func (m *configEntry) says(body string) bool {
	own, err := m.body()
	return err == nil && !isUnknown(m.Config) && own == body
}

func (m *configEntry) target() string {
	return "/v1/config/" + client.EscapePath(m.Kind+"/"+m.Name)
}

func (m *configEntry) toRead() []demand {
	kind, err := entry.ParseKind(m.Kind)
	if err != nil { // It is not known yet.
		return nil
	}
	needs := kind.ReadNeeds(m.Name)
	slices.Reverse(needs)
	return []demand{needs}
}

func (m *configEntry) toRemove() []demand {
	kind, err := entry.ParseKind(m.Kind)
	if err != nil { // It is not known yet.
		return nil
	}
	return all(kind.WriteNeed(m.Name))
}

func (m *configEntry) toWrite(*configEntry) []demand {
	e, _, err := m.parse()
	if err != nil || isUnknown(m.Config) { // What its content needs is checked at apply.
		return m.toRemove()
	}
	return all(e.WriteNeeds()...)
}

func (m *configEntry) identify(id string) error {
	m.Kind, m.Name, _ = strings.Cut(id, "/")
	if m.Name == "" {
		return errors.New("it must be KIND/NAME")
	}
	m.ID = id
	_, err := entry.ParseKind(m.Kind)
	return err
}

// read keeps the private key, which no reply shows. Another key would come with another certificate.
func (m *configEntry) read(s site) error {
	var document json.RawMessage
	if err := s.get(m.target(), &document); err != nil {
		return err
	}
	stored, err := entryBody(document)
	if err == nil && !m.says(stored) {
		m.Config = stored
	}
	return err
}

// write does not create an entry over one that says something else.
func (m *configEntry) write(s site, old *configEntry) error {
	e, _, err := m.parse()
	if err != nil {
		return err
	}
	m.ID = m.Kind + "/" + m.Name
	var document any = e
	if e.KeyPair != nil { // An entry's own JSON hides the key.
		document = struct {
			entry.Header
			Certificate, PrivateKey string
		}{e.Header, e.KeyPair.Certificate, m.PrivateKey}
	}
	if old != nil {
		return s.put("/v1/config", document, nil)
	}
	var created bool
	if err := s.put("/v1/config?cas=0", document, &created); err != nil || created {
		return err
	}
	other := *m
	if other.read(s) == nil && other.Config == m.Config {
		return nil
	}
	return fmt.Errorf("the config entry %s exists already: import it", m.ID)
}
