package entry

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/mesh/access"
	"muster/internal/store"
)

// Wildcard stands for every service, as a source or a destination.
const Wildcard = "*"

const (
	maxSources     = 8192 // of one destination
	maxDescription = 512
	maxPermissions = 256 // of one intention
)

// An Action is what an intention does to a connection.
type Action string

// The actions.
const (
	Allow Action = "allow"
	Deny  Action = "deny"
)

// A Source is one intention.
type Source struct {
	Name        string
	Action      Action `json:",omitempty" cbor:"Action"` // empty if it has Permissions
	Precedence  int
	Type        string
	Description string `json:",omitempty"`
	// Permissions decide each request: the first that matches, or else the default.
	Permissions []access.Permission `json:",omitempty" cbor:",omitempty" level:"2"`

	// The routes under /v1/connect/intentions set these.
	LegacyID         string            `json:",omitempty"`
	LegacyMeta       map[string]string `json:",omitempty"`
	LegacyCreateTime *time.Time        `json:",omitempty"`
	LegacyUpdateTime *time.Time        `json:",omitempty"`
}

func init() { store.Enum(store.Level1, Allow, Deny) }

// Precedence returns Consul's precedence of an intention. Of the intentions that match a connection, the one with the highest decides.
func Precedence(source, destination string) int {
	precedence := 9
	if destination == Wildcard {
		precedence = 6
	}
	if source == Wildcard {
		precedence--
	}
	return precedence
}

// ValidateName refuses what cannot be the source or destination of an intention.
func ValidateName(what, name string) error {
	switch {
	case name == "":
		return wire.BadRequest("%s must be set", what)
	case name != Wildcard && strings.Contains(name, Wildcard):
		return wire.BadRequest("%s %.200q is not valid: the wildcard * cannot be used with a part of a name", what, name)
	case strings.Contains(name, "/") || name != strings.TrimSpace(name):
		return wire.BadRequest("%s %.200q is not valid: it holds a slash, or starts or ends with a space", what, name)
	}
	return catalog.ValidateName(what, name)
}

// NameWarning returns a warning if no service in the mesh can have the name, so that its intentions match nothing. Otherwise it returns "".
func NameWarning(name string) string {
	if name == Wildcard {
		return ""
	}
	return catalog.MeshNameWarning(name)
}

// Normalize fills in the source's type and precedence, and refuses a source that is not valid.
func (s *Source) Normalize(destination string) error {
	s.Action = Action(strings.ToLower(string(s.Action)))
	s.Type = cmp.Or(s.Type, "consul")
	s.Precedence = Precedence(s.Name, destination)
	switch {
	case len(s.Permissions) > 0 && s.Action != "":
		return errors.New("it cannot have both an Action and Permissions")
	case len(s.Permissions) > 0 && destination == Wildcard:
		return errors.New("an intention with the destination * cannot have Permissions")
	case len(s.Permissions) > maxPermissions:
		return fmt.Errorf("it has %d Permissions, limit %d", len(s.Permissions), maxPermissions)
	case len(s.Permissions) == 0 && s.Action != Allow && s.Action != Deny:
		return errors.New("the Action must be set to 'allow' or 'deny'")
	case s.Type != "consul":
		return errors.New("the source's type must be 'consul'")
	case len(s.Description) > maxDescription:
		return fmt.Errorf("the Description is %d bytes long, limit %d", len(s.Description), maxDescription)
	}
	for i := range s.Permissions {
		permission := &s.Permissions[i]
		permission.Action = strings.ToLower(permission.Action)
		if _, err := permission.Compile(); err != nil {
			return fmt.Errorf("permission %d: %w", i+1, err)
		}
	}
	return cmp.Or(ValidateName("the source's name", s.Name), catalog.ValidateMeta("intention", s.LegacyMeta))
}

func sortSources(sources []Source) {
	slices.SortStableFunc(sources, func(a, b Source) int { return b.Precedence - a.Precedence })
}

var (
	byDestination = store.NewIndex(entries, func(e *Entry) []string {
		if e.Intentions == nil {
			return nil
		}
		return []string{strings.ToLower(e.Name)}
	})
	byLegacyID = store.NewIndex(entries, func(e *Entry) (ids []string) {
		for _, source := range e.Sources() {
			if source.LegacyID != "" {
				ids = append(ids, source.LegacyID)
			}
		}
		return ids
	})
)

// Sources returns e's intentions, which the caller must not modify. A nil entry has none.
func (e *Entry) Sources() []Source {
	if e == nil || e.Intentions == nil {
		return nil
	}
	return e.Intentions.Sources
}

// Destinations yields the intention entries that have that name in any letter case.
func Destinations(s *store.Snapshot, name string) iter.Seq[*Entry] {
	return byDestination.Find(s, strings.ToLower(name))
}

// OnIntentionsChange is store.Table.OnChangeSince for the service-intentions entries. Call it only from init.
func OnIntentionsChange(level store.Level, name string, hook func(tx *store.Tx, before, after *Entry)) {
	entries.OnChangeSince(level, name, func(tx *store.Tx, before, after *Entry) {
		if cmp.Or(after, before).Kind == ServiceIntentions {
			hook(tx, before, after)
		}
	})
}

// WithLegacyID returns the entry that holds the intention with that ID, or nil.
func WithLegacyID(s *store.Snapshot, id string) *Entry { return byLegacyID.First(s, id) }

// SetSources replaces a destination's intentions with normalized ones. If there are none, it deletes the entry.
func SetSources(tx *store.Tx, destination string, sources []Source) error {
	old := ServiceIntentions.Get(tx.Snapshot, destination)
	if len(sources) == 0 && old != nil && old.Intentions.JWT != nil {
		return wire.Conflict("The last intention of %q cannot be deleted alone, since its entry's JWT would go too: delete the %s entry", destination, ServiceIntentions)
	}
	if len(sources) == 0 {
		entries.Delete(tx, store.Key(string(ServiceIntentions), destination))
		return nil
	}
	if len(sources) > maxSources {
		return wire.Conflict("The destination has %d intentions already, which is the limit", maxSources)
	}
	if err := checkRegexes(sources); err != nil {
		return wire.BadRequest("Invalid intention: %v", err)
	}
	e := *cmp.Or(old, &Entry{Header: Header{Kind: ServiceIntentions, Name: destination}, Intentions: new(Intentions)})
	sortSources(sources)
	e.Intentions = &Intentions{sources, e.Intentions.JWT}
	if err := checkConflicts(tx.Snapshot, &e, false); err != nil {
		return err
	}
	return save(tx, &e)
}
