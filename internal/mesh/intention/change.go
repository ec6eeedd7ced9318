package intention

import (
	"cmp"
	"slices"

	"muster/internal/api/cas"
	"muster/internal/api/wire"
	"muster/internal/mesh/entry"
	"muster/internal/store"
)

// A change adds, replaces or removes one intention. The sender was authorised
// for Destination and for From, and nothing outside those two changes.
type change struct {
	Destination string
	Source      entry.Source
	// ID, if set, picks the intention to replace or remove, which must still have the
	// destination From. Otherwise Source.Name does, unless Source has a new LegacyID.
	ID, From string
	Remove   bool
}

var errNoIntention = wire.NotFound("Intention not found")

// target returns the present destination of the intention to change, and a test that picks it there.
func (c change) target() (destination string, picked func(entry.Source) bool) {
	if c.ID != "" {
		return c.From, withID(c.ID)
	}
	return c.Destination, named(c.Source.Name)
}

func targetVersion(s *store.Snapshot, c change) cas.Version {
	destination, picked := c.target()
	e := entry.ServiceIntentions.Get(s, destination)
	at := slices.IndexFunc(e.Sources(), picked)
	if at < 0 {
		return cas.Version{Shared: true}
	}
	source := e.Sources()[at]
	return cas.Version{Index: modifyIndex(s, e, source.Name), Shared: true, Content: contentOf(source)}
}

var apply = cas.NewCommand("intention.change", "intention", targetVersion, func(tx *store.Tx, c change) (struct{}, error) {
	from, picked := c.target()
	sources := slices.Clone(entry.ServiceIntentions.Get(tx.Snapshot, from).Sources())
	at := slices.IndexFunc(sources, picked)
	if at < 0 && c.ID != "" {
		return struct{}{}, errNoIntention
	}
	if at >= 0 && c.Source.LegacyID == "" {
		c.Source.LegacyID = sources[at].LegacyID
		c.Source.LegacyCreateTime = sources[at].LegacyCreateTime
		sources = slices.Delete(sources, at, at+1)
	}
	if c.Remove {
		return struct{}{}, entry.SetSources(tx, from, sources)
	}
	if from != c.Destination {
		if err := entry.SetSources(tx, from, sources); err != nil {
			return struct{}{}, err
		}
		at = -1
		sources = slices.Clone(entry.ServiceIntentions.Get(tx.Snapshot, c.Destination).Sources())
	}
	if slices.ContainsFunc(sources, named(c.Source.Name)) {
		return struct{}{}, wire.Conflict("duplicate intention found: there is one from %q to %q already", c.Source.Name, c.Destination)
	}
	if c.Source.LegacyID != "" {
		now := tx.Now
		c.Source.LegacyCreateTime = cmp.Or(c.Source.LegacyCreateTime, &now)
		c.Source.LegacyUpdateTime = &now
	}
	if at < 0 {
		at = len(sources)
	}
	return struct{}{}, entry.SetSources(tx, c.Destination, slices.Insert(sources, at, c.Source))
})
