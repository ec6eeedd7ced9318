package entry

import (
	"context"
	"errors"

	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/store"
)

// A seed records that an entry of config_entries.bootstrap has had its turn.
// Otherwise an intention that was deleted would return with the next leader.
type seed struct {
	Kind Kind
	Name string
}

var seeds = store.NewTable("config-seeds", func(s *seed) string { return store.Key(string(s.Kind), s.Name) })

var sow = store.NewCommand("config.bootstrap", func(tx *store.Tx, all []*Entry) (struct{}, error) {
	for _, e := range all {
		if seeds.Get(tx.Snapshot, store.Key(string(e.Kind), e.Name)) != nil {
			continue
		}
		seeds.Put(tx, &seed{e.Kind, e.Name})
		if _, err := applyPut(tx, write{e, new(uint64(0))}); err != nil {
			return struct{}{}, err
		}
	}
	return struct{}{}, nil
})

// Bootstrap returns the duty that writes each of all once in a cluster's life, unless an entry has its name.
func Bootstrap(server *cluster.Server, all []*Entry) cluster.LeaderTask {
	if len(all) == 0 {
		return cluster.LeaderTask{Name: "write config_entries.bootstrap"}
	}
	run := func(ctx context.Context) error {
		_, err := sow.Run(ctx, server, all)
		return err
	}
	// They go in before the first request, since one may be a deny. If there is
	// no room, the leader still serves, so that somebody can make some.
	return cluster.LeaderTask{Name: "write config_entries.bootstrap", Run: run, Prepare: func(ctx context.Context) error {
		err := run(ctx)
		if _, full := errors.AsType[*wire.Error](err); full {
			return nil
		}
		return err
	}}
}
