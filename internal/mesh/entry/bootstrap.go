package entry

import (
	"context"
	"errors"

	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/store"
)

// A bootstrapRecord says that an entry of config_entries.bootstrap has been written or skipped.
// Without it, an intention that was deleted would return with the next leader.
type bootstrapRecord struct {
	Kind Kind
	Name string
}

var bootstrapRecords = store.NewTable("config-seeds", func(s *bootstrapRecord) string { return store.Key(string(s.Kind), s.Name) })

var writeBootstrapEntries = store.NewCommand("config.bootstrap", func(tx *store.Tx, all []*Entry) (struct{}, error) {
	for _, e := range all {
		if bootstrapRecords.Get(tx.Snapshot, store.Key(string(e.Kind), e.Name)) != nil {
			continue
		}
		bootstrapRecords.Put(tx, &bootstrapRecord{e.Kind, e.Name})
		if e.Kind.Get(tx.Snapshot, e.Name) != nil {
			continue
		}
		// One that is in conflict is written too, since it may hold a deny. Conflicts reports it to the operator.
		if err := replace(tx, e); err != nil {
			return struct{}{}, err
		}
	}
	return struct{}{}, nil
})

// Bootstrap returns the leader task that writes each of the entries once in a cluster's life, unless an entry of that name exists.
func Bootstrap(server *cluster.Server, all []*Entry) cluster.LeaderTask {
	if len(all) == 0 {
		return cluster.LeaderTask{Name: "write config_entries.bootstrap"}
	}
	run := func(ctx context.Context) error {
		_, err := writeBootstrapEntries.Run(ctx, server, all)
		return err
	}
	// The entries are written before the first request is served, since one may be a deny. If the
	// table is full the leader still serves, so that somebody can delete entries.
	return cluster.LeaderTask{Name: "write config_entries.bootstrap", Run: run, Prepare: func(ctx context.Context) error {
		err := run(ctx)
		if _, full := errors.AsType[*wire.Error](err); full {
			return nil
		}
		return err
	}}
}
