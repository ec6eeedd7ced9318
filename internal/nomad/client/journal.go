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
		return tx.Bucket(assignmentBucket).ForEach(func(id, assignment []byte) error {
			var r journalEntry
			if err := errors.Join(json.Unmarshal(assignment, &r.assignment), json.Unmarshal(tx.Bucket(stateBucket).Get(id), &r.state)); err != nil {
				return fmt.Errorf("read allocation %s from %s: %w", id, j.db.Path(), err)
			}
			all = append(all, r)
			return nil
		})
	})
	return all, err
}

// save writes a batch of allocations to the journal, in one transaction. Only save uses allocRunner.saved.
func (c *Client) save(_ context.Context, batch []*allocRunner) error {
	if len(batch) == 0 {
		return nil
	}
	written := make([]*nodeapi.Assignment, len(batch))
	err := c.journal.db.Update(func(tx *bbolt.Tx) (err error) {
		for i, a := range batch {
			if written[i], err = c.saveAlloc(tx, a); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for i, a := range batch {
		a.saved = written[i]
	}
	return nil
}

// saveAlloc writes an allocation's state, and its assignment if that has changed. It returns the assignment.
func (c *Client) saveAlloc(tx *bbolt.Tx, a *allocRunner) (*nodeapi.Assignment, error) {
	assignments := tx.Bucket(assignmentBucket)
	states := tx.Bucket(stateBucket)
	id := []byte(a.id)
	a.mu.Lock()
	removed := a.removed
	assignment := a.assignment
	state, err := json.Marshal(a.allocState)
	a.mu.Unlock()
	switch {
	case removed && c.Has(a.id): // a snapshot restore has brought it back, with a new runner
		return assignment, nil
	case removed:
		return assignment, errors.Join(assignments.Delete(id), states.Delete(id))
	case err != nil:
		return nil, err
	}
	if assignment != a.saved {
		encoded, err := json.Marshal(assignment)
		if err != nil {
			return nil, err
		}
		if err := assignments.Put(id, encoded); err != nil {
			return nil, err
		}
	}
	return assignment, states.Put(id, state)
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
