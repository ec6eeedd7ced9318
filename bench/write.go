package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
)

const snapshotPath = "/v1/snapshot"

func (b *bench) keyWriter(ctx context.Context) func() error {
	c := b.conn(ctx)
	return func() error {
		i := rand.N(b.items())
		return c.put(keyPath(i), value(i, b.revision.Add(1)))
	}
}

func (b *bench) kvWrite(ctx context.Context) (result, error) {
	return b.repeat(ctx, b.workers, b.keyWriter)
}

func (b *bench) snapshotWrite(ctx context.Context) (result, error) {
	without, err := b.repeat(ctx, 1, b.keyWriter)
	if err != nil {
		return without, err
	}
	var writes, saves tally
	var archive []byte
	group, ctx := errgroup.WithContext(ctx)
	saving, stop := context.WithCancel(ctx)
	defer stop()
	start := time.Now()
	group.Go(func() error {
		defer stop()
		c := b.conn(ctx)
		for {
			err := saves.retryShed(func() (err error) {
				archive, err = c.do(http.MethodGet, snapshotPath, nil)
				return err
			})
			if err != nil {
				return err
			}
			if !bytes.HasPrefix(archive, []byte("\x1f\x8b")) { // not quoted: it may hold secrets
				return fmt.Errorf("%s: the reply is not a gzip archive", snapshotPath)
			}
			_ = saves.note(0, nil)
			if time.Since(start) >= b.duration {
				return nil
			}
		}
	})
	group.Go(func() error { // until the last snapshot ends, however long one takes
		write := b.keyWriter(ctx)
		for {
			sent := time.Now()
			err := write()
			err = writes.note(time.Since(sent), err)
			if err != nil || saving.Err() != nil {
				return err
			}
		}
	})
	if err := group.Wait(); err != nil {
		return result{}, err
	}
	r := writes.result(time.Since(start))
	r.Snapshots = len(saves.latencies)
	r.Shed = r.Shed + saves.shed
	r.Without = &without
	return r, checkArchive(archive)
}

// checkArchive verifies gzip's checksum. Doing so for every snapshot would delay the writer.
func checkArchive(archive []byte) error {
	content, err := gzip.NewReader(bytes.NewReader(archive))
	if err == nil {
		_, err = io.Copy(io.Discard, content)
	}
	if err != nil {
		return fmt.Errorf("unpack the last snapshot: %w", err)
	}
	return nil
}
