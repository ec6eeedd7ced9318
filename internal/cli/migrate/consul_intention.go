package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"

	"muster/internal/mesh/entry"
	"muster/internal/mesh/intention"
)

// substituteNote is the description of a deny that a migration has written in place of an intention. A later run may replace it.
const substituteNote = "Denied by muster migrate, in place of what it could not carry whole"

// A connection is an intention as the migration compares and writes it.
type connection struct {
	ID string `json:",omitempty"`
	intention.Draft
	place string // names the peer, partition or namespace of a source or destination that has one
	fault error  // why Muster cannot hold it as it is
}

func (c connection) String() string { return c.SourceName + " => " + c.DestinationName + c.place }

// substitute returns the deny that takes c's place. If c were only left out, a wider allow could apply.
func (c connection) substitute() connection {
	deny := intention.Draft{SourceName: c.SourceName, DestinationName: c.DestinationName, Action: entry.Deny, Description: substituteNote}
	return connection{ID: c.ID, Draft: deny, place: c.place}
}

func (c connection) isSubstitute() bool {
	return c.Action == entry.Deny && c.Description == substituteNote
}

// A listedIntention is one of the reply of /v1/connect/intentions.
type listedIntention struct {
	ID, SourceName, DestinationName, Description string
	Action                                       entry.Action
	Permissions                                  json.RawMessage // for Muster's parser, which refuses a condition that it does not know
	Meta                                         map[string]string

	SourcePeer, SourceSamenessGroup, SourcePartition, SourceNS, DestinationPartition, DestinationNS string
}

func (in listedIntention) connection() connection {
	c := connection{ID: in.ID}
	if in.Permissions != nil {
		c.Draft, c.fault = intention.ParseDraft(fmt.Appendf(nil, `{"Permissions": %s}`, in.Permissions))
	}
	c.SourceName = in.SourceName
	c.DestinationName = in.DestinationName
	c.Description = in.Description
	c.Action = in.Action
	c.Meta = in.Meta
	c.fault = cmp.Or(c.fault, c.Check())
	for _, scope := range []string{in.SourcePeer, in.SourceSamenessGroup, in.SourcePartition, in.SourceNS, in.DestinationPartition, in.DestinationNS} {
		if scope != "" && scope != "default" {
			c.place += " in " + scope
		}
	}
	return c
}

func listIntentions(s *side) (all []connection, _ error) {
	listed, err := get[[]listedIntention](s, "/v1/connect/intentions")
	if meshOff(err) {
		return nil, nil
	}
	for _, in := range listed {
		all = append(all, in.connection())
	}
	return all, err
}

func (m *mesh) intentions() *kind[connection] {
	return &kind[connection]{
		name: "intention",
		key:  connection.String,
		list: func(s *side) ([]connection, error) {
			if s == m.source {
				return m.wantedIntentions()
			}
			return listIntentions(s)
		},
		obstacle: func(c connection) string {
			if c.place != "" {
				return "Muster has no peers, partitions, namespaces or sameness groups"
			}
			return errorObstacle(c.Check())
		},
		compare:   func(want, had connection) string { return differing(want.Draft, had.Draft) },
		isDefault: func(_, had connection) bool { return had.isSubstitute() },
		write:     m.writeIntention,
	}
}

// denies returns a step that writes the source's denies, which need nothing else. They are compared with the other intentions.
func (m *mesh) denies() step {
	k := m.intentions()
	k.list = func(s *side) ([]connection, error) {
		all, err := listIntentions(s)
		return slices.DeleteFunc(all, func(c connection) bool { return s == m.source && c.Action != entry.Deny }), err
	}
	pass := k.step(m.migration)
	return func() error {
		if !m.writing {
			return nil
		}
		return pass()
	}
}

// wantedIntentions returns the source's intentions, with a deny for each that cannot be carried whole. The denies come first and
// the rest by falling precedence, so none is written before those that overrule it.
func (m *mesh) wantedIntentions() ([]connection, error) {
	all, err := listIntentions(m.source)
	if err != nil {
		return nil, err
	}
	covered := map[string]bool{} // the destinations that have an intention for every source
	for i, c := range all {
		if c.place != "" || c.substitute().Check() != nil {
			continue
		}
		covered[c.DestinationName] = covered[c.DestinationName] || c.SourceName == entry.Wildcard
		if why := m.whyNotWhole(c); why != "" {
			m.addFinding("intention's rules", c.String(), notCarried, why+"; it is carried as a deny")
			all[i] = c.substitute()
		}
	}
	for _, destination := range slices.Sorted(maps.Keys(m.requireJWT)) {
		if !covered[destination] && m.lacksJWT(destination) { // An intention for every destination, or the default, would ask for no token.
			all = append(all, connection{Draft: intention.Draft{SourceName: entry.Wildcard, DestinationName: destination}}.substitute())
			m.note("* => %s is a deny in the target until that service's JWT requirement is carried", destination)
		}
	}
	rank := func(c connection) int {
		if c.Action == entry.Deny {
			return math.MaxInt8
		}
		return entry.Precedence(c.SourceName, c.DestinationName)
	}
	slices.SortFunc(all, func(a, b connection) int { return cmp.Or(rank(b)-rank(a), cmp.Compare(a.String(), b.String())) })
	return all, nil
}

func (m *mesh) lacksJWT(destination string) bool {
	_, mismatched := m.jwts.mismatched[destination]
	return mismatched && m.requireJWT[destination]
}

func (m *mesh) whyNotWhole(c connection) string {
	switch {
	case c.fault != nil:
		return textObstacle(c.fault)
	case c.Action == entry.Deny:
		return ""
	case m.lacksJWT(c.DestinationName):
		return "its destination's JWT requirement is not the same on both sides"
	case len(c.Permissions) > 0:
		return m.requestObstacle(c.DestinationName, &entry.Intentions{Sources: []entry.Source{{Permissions: c.Permissions}}})
	}
	return ""
}

// requestObstacle returns why the target's settings keep it from deciding on requests as the source does, or "".
func (m *mesh) requestObstacle(destination string, in *entry.Intentions) string {
	together := []*entry.Entry{
		{Header: entry.Header{Kind: entry.ServiceIntentions, Name: destination}, Intentions: in},
		m.held(entry.ProxyDefaults, "global"), m.held(entry.ServiceDefaults, destination),
	}
	var same []string
	for _, provider := range in.Providers() {
		same = append(same, entryKey(entry.JWTProvider, provider))
		together = append(together, m.held(entry.JWTProvider, provider))
	}
	const meshKey = "mesh/mesh"
	var wide struct {
		HTTP struct {
			Incoming struct{ RequestNormalization *struct{} }
		}
	}
	_ = json.Unmarshal(m.wanted[meshKey].text(), &wide) // The source has checked its form.
	if wide.HTTP.Incoming.RequestNormalization != nil { // It decides which path a permission sees.
		same = append(same, meshKey)
	}
	conflicts := entry.Conflicts(slices.DeleteFunc(together, func(e *entry.Entry) bool { return e == nil }))
	return cmp.Or(m.settings.dependencyObstacle(same...), errorObstacle(cmp.Or(conflicts...)))
}

// writeIntention leaves a deny in the place of an intention that the target refuses, unless that only allows.
func (m *mesh) writeIntention(c connection, had *connection) error {
	err := m.putIntention(c, had != nil)
	if _, refused := refusal(err); !refused || c.Action == entry.Allow || had != nil && had.Action == entry.Deny {
		return err
	}
	deny := c.substitute()
	deny.ID = "" // The ID may be what was refused.
	if failure := m.putIntention(deny, had != nil); failure != nil {
		return fmt.Errorf("it is refused, and so is a deny in its place: %s", failure.Error()) // Unwrapped, it ends the migration.
	}
	return err
}

func (m *mesh) putIntention(c connection, exists bool) error {
	if !exists && c.ID != "" {
		return m.target.put("/v1/muster/import/intention/"+url.PathEscape(c.ID), c.Draft)
	}
	return m.target.put("/v1/connect/intentions/exact?"+url.Values{"source": {c.SourceName}, "destination": {c.DestinationName}}.Encode(), c.Draft)
}
