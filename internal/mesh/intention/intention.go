package intention

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"muster/internal/api/wire"
	"muster/internal/mesh/access"
	"muster/internal/mesh/entry"
	"muster/internal/store"
)

const defaultNamespace = "default"

// An Intention is one source of an entry, as the intention routes give it. Its CreateIndex is the entry's.
type Intention struct {
	ID                             string `json:",omitempty"` // only if it was made by POST
	Description                    string `json:",omitempty"`
	SourceNS, SourceName           string
	DestinationNS, DestinationName string
	SourceType                     string
	Action                         entry.Action        `json:",omitempty"`
	Permissions                    []access.Permission `json:",omitempty"`
	Meta                           map[string]string   `json:",omitempty"`
	Precedence                     int
	CreatedAt, UpdatedAt           time.Time `json:",omitzero" bexpr:"-"`
	store.Stamp
}

func newIntention(state *store.Snapshot, e *entry.Entry, s entry.Source) Intention {
	stamp := store.Stamp{CreateIndex: e.CreateIndex, ModifyIndex: modifyIndex(state, e, s.Name)}
	return Intention{
		ID: s.LegacyID, Description: s.Description, SourceNS: defaultNamespace, SourceName: s.Name, DestinationNS: defaultNamespace, DestinationName: e.Name,
		SourceType: s.Type, Action: s.Action, Permissions: s.Permissions, Meta: s.LegacyMeta, Precedence: s.Precedence, Stamp: stamp,
		CreatedAt: *cmp.Or(s.LegacyCreateTime, new(time.Time)), UpdatedAt: *cmp.Or(s.LegacyUpdateTime, new(time.Time)),
	}
}

func (in Intention) rule() rule {
	return rule{in.SourceName, in.DestinationName, in.Action, in.Permissions}
}

// collect returns the entries' intentions for which keep returns true, by falling precedence. It never returns nil.
func collect(s *store.Snapshot, entries []*entry.Entry, keep func(rule) bool) []Intention {
	found := []Intention{}
	for _, e := range entries {
		for _, source := range e.Sources() {
			if keep(ruleOf(e.Name, source)) {
				found = append(found, newIntention(s, e, source))
			}
		}
	}
	slices.SortFunc(found, func(a, b Intention) int { return a.rule().compare(b.rule()) })
	return found
}

func named(name string) func(entry.Source) bool {
	return func(s entry.Source) bool { return s.Name == name }
}

func withID(id string) func(entry.Source) bool {
	return func(s entry.Source) bool { return s.LegacyID == id }
}

// find returns the first intention of e for which picked returns true. e may be nil.
func find(s *store.Snapshot, e *entry.Entry, picked func(entry.Source) bool) (Intention, bool) {
	if i := slices.IndexFunc(e.Sources(), picked); i >= 0 {
		return newIntention(s, e, e.Sources()[i]), true
	}
	return Intention{}, false
}

// ParseName reads a name in a parameter, which clients may give as NAMESPACE/NAME or PARTITION/NAMESPACE/NAME.
func ParseName(what, text string) (string, error) {
	parts := strings.SplitN(text, "/", 3)
	for _, scope := range parts[:len(parts)-1] {
		if scope != defaultNamespace {
			return "", wire.BadRequest("%s %.200q is not supported: Muster has no peers, partitions, namespaces or sameness groups", what, text)
		}
	}
	name := parts[len(parts)-1]
	return name, entry.ValidateName(what, name)
}
