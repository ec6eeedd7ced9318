package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"muster/internal/nomad/nodeapi"
)

// The journal's format. Fields may be added to what it holds, but none renamed or reused.
const (
	journalFile    = "muster.db"
	journalVersion = "1"
)

var (
	assignmentBucket, stateBucket = []byte("assignments"), []byte("progress") // JSON by allocation ID
	nodeBucket                    = []byte("node")
	versionKey, metaKey           = []byte("version"), []byte("meta")
)

// A journal is what the client remembers across restarts.
type journal struct{ db *bbolt.DB }

func openJournal(dir string) (*journal, error) {
	path := filepath.Join(dir, journalFile)
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: 2 * time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another agent is using %s", path)
	} else if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	// An existing journal is only read, so that an agent can start on a full disk.
	var version string
	err = db.View(func(tx *bbolt.Tx) error {
		if bucket := tx.Bucket(nodeBucket); bucket != nil {
			version = string(bucket.Get(versionKey))
		}
		return nil
	})
	if err == nil && version == "" {
		err = db.Update(createJournal)
	} else if err == nil && version != journalVersion {
		err = fmt.Errorf("%s has format %s, and this version of Muster reads %s", path, version, journalVersion)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &journal{db}, nil
}

func createJournal(tx *bbolt.Tx) error {
	for _, name := range [][]byte{assignmentBucket, stateBucket, nodeBucket} {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	return tx.Bucket(nodeBucket).Put(versionKey, []byte(journalVersion))
}

type journalEntry struct {
	assignment *nodeapi.Assignment
	state      allocState
}

func (j *journal) allocations() (all []journalEntry, err error) {
	err = j.db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket(assignmentBucket).ForEach(func(id, want []byte) error {
			var r journalEntry
			if err := errors.Join(json.Unmarshal(want, &r.assignment), json.Unmarshal(tx.Bucket(stateBucket).Get(id), &r.state)); err != nil {
				return fmt.Errorf("read allocation %s from %s: %w", id, j.db.Path(), err)
			}
			all = append(all, r)
			return nil
		})
	})
	return all, err
}

// save writes a batch in one transaction. Only it touches allocation.saved.
func (c *Client) save(_ context.Context, batch []*allocRunner) error {
	if len(batch) == 0 {
		return nil
	}
	written := make([]*nodeapi.Assignment, len(batch))
	err := c.journal.db.Update(func(tx *bbolt.Tx) (err error) {
		wants := tx.Bucket(assignmentBucket)
		progresses := tx.Bucket(stateBucket)
		for i, a := range batch {
			a.mu.Lock()
			id := []byte(a.id)
			removed := a.removed
			progress, badProgress := json.Marshal(a.allocState)
			written[i] = a.assignment
			a.mu.Unlock()
			if removed {
				if !c.Has(a.id) { // or a restore has brought it back
					err = errors.Join(err, wants.Delete(id), progresses.Delete(id))
				}
				continue
			}
			if err = errors.Join(err, badProgress, progresses.Put(id, progress)); written[i] != a.saved {
				want, badWant := json.Marshal(written[i])
				err = errors.Join(err, badWant, wants.Put(id, want))
			}
		}
		return err
	})
	if err == nil {
		for i, a := range batch {
			a.saved = written[i]
		}
	}
	return err
}

func (j *journal) meta() (meta map[string]*string, err error) {
	meta = map[string]*string{}
	err = j.db.View(func(tx *bbolt.Tx) error {
		if stored := tx.Bucket(nodeBucket).Get(metaKey); stored != nil {
			return json.Unmarshal(stored, &meta)
		}
		return nil
	})
	return meta, err
}

func (j *journal) setMeta(encoded []byte) error {
	return j.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(nodeBucket).Put(metaKey, encoded) })
}
