package intention

import (
	"cmp"
	"slices"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/hcltree"
	"muster/internal/mesh/access"
	"muster/internal/mesh/entry"
)

// A Draft is an intention as a client writes it.
type Draft struct {
	SourceName, DestinationName string
	SourceType, Description     string
	Action                      entry.Action
	Permissions                 []access.Permission `json:",omitempty"`
	Meta                        map[string]string
}

// readOnlyKeys are the folded keys of a reply that a client may send back unchanged. They are ignored.
var readOnlyKeys = []string{"id", "precedence", "createdat", "updatedat", "createindex", "modifyindex", "defaultaddr", "defaultport"}

// ParseDraft reads JSON or HCL. It refuses any key that it does not know and
// that asks for something, since leaving out a condition would widen an allow.
func ParseDraft(text []byte) (d Draft, err error) {
	tree, err := hcltree.Parse(text)
	if err != nil {
		return d, err
	}
	var unsupported error
	err = hcltree.Decoder{Unknown: func(_ string, member hcltree.Field, known []string) {
		if unsupported == nil && !slices.Contains(readOnlyKeys, hcltree.Fold(member.Name)) {
			unsupported = entry.RefuseKey(member, known)
		}
	}}.Decode(tree, &d)
	return d, cmp.Or(hcltree.CheckRepeats(tree), err, unsupported)
}

func (d Draft) change() (change, error) {
	source := entry.Source{Name: d.SourceName, Action: d.Action, Permissions: d.Permissions, Type: d.SourceType, Description: d.Description, LegacyMeta: d.Meta}
	badName := entry.ValidateName("DestinationName", d.DestinationName)
	badSource := source.Normalize(d.DestinationName)
	return change{Destination: d.DestinationName, Source: source}, cmp.Or(badName, badSource)
}

// Check returns the error that the servers would give for the draft.
func (d Draft) Check() error {
	_, err := d.change()
	return err
}

// readChange returns the change that the body asks for. source and destination are the names in the URL, if
// it has any. The body may leave those out, but must not name other services.
func readChange(r *route.Request, source, destination string) (change, error) {
	body, err := r.Document()
	if err != nil {
		return change{}, err
	}
	d, err := ParseDraft(body)
	d.SourceName = cmp.Or(d.SourceName, source)
	d.DestinationName = cmp.Or(d.DestinationName, destination)
	c, invalid := d.change()
	if err := cmp.Or(err, invalid); err != nil {
		return c, wire.BadRequest("Invalid intention: %v", err)
	}
	if source != "" && (c.Source.Name != source || c.Destination != destination) {
		return c, wire.BadRequest("Invalid intention: the body names other services than ?source and ?destination")
	}
	if warning := cmp.Or(entry.NameWarning(c.Source.Name), entry.NameWarning(c.Destination)); warning != "" {
		r.Warn("the intention has no effect: " + warning)
	}
	return c, nil
}

func commit(r *route.Request, c change) error {
	var needs []acl.Need
	if c.Destination != "" {
		needs = append(needs, entry.ServiceIntentions.WriteNeed(c.Destination))
		needs = append(needs, entry.DenyNeeds(c.Destination, c.Source)...)
	}
	if c.From != "" && c.From != c.Destination {
		need := entry.ServiceIntentions.WriteNeed(c.From)
		need.Stored = true
		needs = append(needs, need)
	}
	if err := r.Require(needs...); err != nil {
		return err
	}
	_, err := apply.Run(r, c)
	return err
}

func create(r *route.Request) (any, error) {
	c, err := readChange(r, "", "")
	if err != nil {
		return nil, err
	}
	c.Source.LegacyID = uuid.NewString()
	return struct{ ID string }{c.Source.LegacyID}, commit(r, c)
}

func upsert(r *route.Request) (any, error) {
	source, destination, err := sourceAndDestination(r)
	if err != nil {
		return nil, err
	}
	c, err := readChange(r, source, destination)
	if err != nil {
		return nil, err
	}
	return true, commit(r, c)
}

func deleteExact(r *route.Request) (any, error) {
	source, destination, err := sourceAndDestination(r)
	if err != nil {
		return nil, err
	}
	return true, commit(r, change{Destination: destination, Source: entry.Source{Name: source}, Remove: true})
}

func update(r *route.Request) (any, error) {
	old, err := byID(r)
	if err != nil {
		return nil, err
	}
	c, err := readChange(r, "", "")
	if err != nil {
		return nil, err
	}
	c.ID = old.ID
	c.From = old.DestinationName
	return struct{ ID string }{old.ID}, commit(r, c)
}

func deleteByID(r *route.Request) (any, error) {
	old, err := byID(r)
	if err != nil {
		return nil, err
	}
	return true, commit(r, change{ID: old.ID, From: old.DestinationName, Remove: true})
}
