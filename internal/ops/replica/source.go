package replica

import (
	"context"
	"time"

	"muster/internal/store"
)

// A source says which primary's data the shared rows are. It is the only row of its table.
type source struct {
	// Lineage is an ID that a primary makes when a secondary first asks it. It outlasts a restore, but not the loss of the data.
	Lineage string
	Index   uint64 `cbor:"Mark"` // in a secondary, the primary's LastChange that the copy has reached
	Adopt   bool   // the operator allows the next copy to replace whatever is here
}

var sources = store.NewTable("replica-source", func(*source) string { return "" })

func sourceOf(s *store.Snapshot) source {
	if row := sources.Get(s, ""); row != nil {
		return *row
	}
	return source{}
}

// Begun reports whether a secondary has had a whole copy.
func Begun(s *store.Snapshot) bool { return sourceOf(s).Index != 0 }

// Lineage identifies the primary's data that the shared rows belong to. It is empty before the first copy.
func Lineage(s *store.Snapshot) string { return sourceOf(s).Lineage }

var setLineage = store.NewCommand("replica.found", func(tx *store.Tx, lineage string) (string, error) {
	if sourceOf(tx.Snapshot).Lineage == "" {
		sources.Put(tx, &source{Lineage: lineage})
	}
	return sourceOf(tx.Snapshot).Lineage, nil
})

var adopt = store.NewCommand("replica.adopt", func(tx *store.Tx, _ struct{}) (bool, error) {
	s := sourceOf(tx.Snapshot)
	s.Adopt = true
	sources.Put(tx, &s)
	return true, nil
})

// awaitTimeout is how long, at most, a write's reply waits for the copy.
const awaitTimeout = 2 * time.Second

// Await returns once the copy has reached the primary's index, or after awaitTimeout.
func Await(ctx context.Context, st *store.Store, index uint64) {
	ctx, cancel := context.WithTimeout(ctx, awaitTimeout)
	defer cancel()
	for state := st.Snapshot(); sourceOf(state).Index < index; state = st.Snapshot() {
		if err := st.Wait(ctx, state, sources.Topic()); err != nil {
			return
		}
	}
}

type copyRequest struct {
	Source  source
	Changes []change
}

var copyRows = store.NewCommand("replica.copy", func(tx *store.Tx, c copyRequest) (struct{}, error) {
	for _, one := range c.Changes {
		t, err := tableNamed(one.Table)
		if err == nil {
			err = t.apply(tx, one)
		}
		if err != nil {
			return struct{}{}, err
		}
	}
	sources.Put(tx, &c.Source)
	return struct{}{}, nil
})
