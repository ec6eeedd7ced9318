package migrate

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"muster/internal/mesh/entry"
	"muster/internal/mesh/intention"
)

// A shared is a field of a service-intentions entry that belongs to none of its intentions.
type shared struct {
	destination string
	field       configEntry // holds that field alone
}

// parsed returns an entry that has the field.
func (s shared) parsed() (*entry.Entry, error) {
	e := configEntry{"Kind": entry.ServiceIntentions, "Name": s.destination, "Sources": []entry.Source{{Name: entry.Wildcard, Action: entry.Deny}}}
	maps.Copy(e, s.field)
	return e.parsed()
}

func (m *mesh) sharedField(name, field string) *kind[shared] {
	return &kind[shared]{
		name: name,
		key:  func(s shared) string { return s.destination },
		list: func(s *side) (all []shared, _ error) {
			entries, err := listKind[configEntry](s, string(entry.ServiceIntentions))
			for _, e := range entries {
				if one := (configEntry{field: e[field]}); len(fieldsOf(one)) > 0 {
					all = append(all, shared{fmt.Sprint(e["Name"]), one})
				}
			}
			return all, err
		},
		obstacle: func(s shared) string {
			parsed, err := s.parsed()
			if err != nil || parsed.Intentions.JWT == nil {
				return textObstacle(err)
			}
			return m.requestObstacle(s.destination, parsed.Intentions)
		},
		compare: func(want, had shared) string {
			a, _ := want.parsed()
			b, _ := had.parsed()
			return differing(a, b)
		},
		write: func(s shared, _ *shared) error { return m.writeShared(s) },
	}
}

func (m *mesh) entryMetadata() *kind[shared] { return m.sharedField("entry metadata", "Meta") }

func (m *mesh) jwtRequirements() *kind[shared] {
	k := m.sharedField("JWT requirement", "JWT")
	list := k.list
	k.list = func(s *side) ([]shared, error) {
		all, err := list(s)
		if s == m.source {
			m.requireJWT = map[string]bool{}
			for _, one := range all {
				m.requireJWT[one.destination] = true
			}
		}
		return all, err
	}
	return k
}

// writeShared sets the field in the target's entry, whose intentions stay as they are.
func (m *mesh) writeShared(s shared) error {
	path := "/v1/config/" + string(entry.ServiceIntentions) + "/" + url.PathEscape(s.destination)
	stored, err := get[configEntry](m.target, path)
	if notFound(err) {
		if err := m.startEntry(s.destination); err != nil {
			return err
		}
		stored, err = get[configEntry](m.target, path)
	}
	if err != nil {
		return err
	}
	maps.Copy(stored, s.field)
	written, err := putFor[bool](m.target, fmt.Sprint("/v1/config?cas=", stored["ModifyIndex"]), stored)
	if err == nil && !written {
		return errors.New("the target's entry has changed meanwhile: run again")
	}
	return err
}

// startEntry makes a destination's entry, which cannot be empty. It gets a deny for one of the source's intentions, which a later
// step replaces.
func (m *mesh) startEntry(destination string) error {
	listed, err := get[map[string][]listedIntention](m.source, "/v1/connect/intentions/match?by=destination&name="+url.QueryEscape(destination))
	if err != nil {
		return err
	}
	first := connection{Draft: intention.Draft{SourceName: entry.Wildcard, DestinationName: destination}}
	usable := func(in listedIntention) bool {
		c := in.connection()
		return c.DestinationName == destination && c.place == "" && c.substitute().Check() == nil
	}
	if i := slices.IndexFunc(listed[destination], usable); i >= 0 {
		first = listed[destination][i].connection()
	}
	return m.putIntention(first.substitute(), false)
}
