package variable

import (
	"context"
	"slices"
	"time"

	"muster/internal/cluster"
	"muster/internal/nomad/server/keys"
	"muster/internal/store"
)

const rekeyBatch = 16 // variables in one command, which is then 1 MiB or so at most

// A rekeying moves variables from one root key to the active one.
type rekeying struct {
	From   string
	Writes []write
	Done   bool
}

var rekey = store.NewCommand("variable-rekey", func(tx *store.Tx, c rekeying) (struct{}, error) {
	for _, w := range c.Writes {
		if err := checkActive(tx.Snapshot, w.Items); err != nil {
			return struct{}{}, err
		}
		// New items never get an old key, so a row that still has it has the same items.
		if stored := Table.Get(tx.Snapshot, w.key()); stored != nil && stored.Items != nil && stored.Items.KeyID == c.From {
			v := *stored
			v.Items = w.Items
			Table.Put(tx, &v)
		}
	}
	if c.Done {
		keys.Rekeyed(tx, c.From)
	}
	return struct{}{}, nil
})

// RekeyLeaderTask encrypts the variables again after each full rotation.
func (svc *Service) RekeyLeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "variable re-encryption", Run: func(ctx context.Context) error {
		return svc.ring.Server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) {
			old := keys.Rekeying(s)
			if old == nil {
				return time.Time{}, nil
			}
			return time.Now(), svc.rekeyFrom(ctx, s, old.KeyID)
		}, keys.Table.Topic())
	}}
}

func (svc *Service) rekeyFrom(ctx context.Context, s *store.Snapshot, keyID string) error {
	for batch := range slices.Chunk(slices.Collect(byRootKey.Find(s, keyID)), rekeyBatch) {
		c := rekeying{From: keyID}
		for _, v := range batch {
			items, err := v.open(s)
			if err != nil {
				return err
			}
			box, err := v.seal(keys.Active(s), items)
			if err != nil {
				return err
			}
			c.Writes = append(c.Writes, write{Ref: v.Ref, Items: box})
		}
		if _, err := rekey.Run(ctx, svc.ring.Server, c); err != nil {
			return err
		}
	}
	_, err := rekey.Run(ctx, svc.ring.Server, rekeying{From: keyID, Done: true})
	return err
}
