package migrate

import (
	"maps"
	"math"
	"strings"

	"muster/internal/api/client"
	"muster/internal/mesh/entry"
)

// A mesh copies intentions and config entries, in an order that the target accepts and in which it never allows more than the
// source, wherever a run is cut short.
type mesh struct {
	*migration
	settings *kind[configEntry] // the entries that intentions rest on
	jwts     *kind[shared]
	// requireJWT holds the destinations that have a JWT requirement in the source.
	requireJWT map[string]bool

	// wanted and had are the entries that the latest pass read from the source and the target, by key.
	wanted, had map[string]configEntry
}

func meshStep(m *migration) step {
	c := &mesh{migration: m, wanted: map[string]configEntry{}, had: map[string]configEntry{}}
	c.settings = c.entries(settingKinds)
	c.jwts = c.jwtRequirements()
	steps := []step{c.denies(), c.settings.step(m), c.jwts.step(m), c.entryMetadata().step(m), c.intentions().step(m), c.entries(trafficKinds).step(m)}
	// An entry may need another of its own kind, or be refused until a later one is replaced. So the writes are repeated for as
	// long as that leaves fewer refusals.
	return func() error {
		others := maps.Clone(m.refusals)
		for before := math.MaxInt; ; {
			for _, step := range steps {
				if err := step(); err != nil {
					return err
				}
			}
			refused := len(m.refusals) - len(others)
			if refused == 0 || refused >= before {
				return nil
			}
			before = refused
			m.refusals = maps.Clone(others)
		}
	}
}

// held returns the setting that the target has, or would have after a real run. It is nil if there is none.
func (m *mesh) held(kind entry.Kind, name string) *entry.Entry {
	key := entryKey(kind, name)
	from := m.wanted
	if _, mismatched := m.settings.mismatched[key]; mismatched {
		from = m.had
	}
	parsed, _ := from[key].parsed()
	return parsed
}

func meshOff(err error) bool {
	return client.Status(err) != 0 && strings.Contains(err.Error(), "Connect must be enabled")
}
