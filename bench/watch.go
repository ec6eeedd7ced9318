package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	defaultFanOut      = 1000
	defaultKeyWatchers = 10_000
)

// A wake says that a watcher has seen a new revision, or has failed.
type wake struct {
	watcher  int
	revision int64
	at       time.Time
	err      error
}

// A watcherGroup is many blocking queries, each on its own connection.
type watcherGroup struct {
	tally
	wakes   chan wake
	running sync.WaitGroup
	cancel  func()
}

// A readFunc reads watcher i's subject, with a query string that may be empty, and returns its revision.
type readFunc func(c *conn, i int, query string) (int64, error)

// startWatchers starts n watchers and returns once they have had time to block. The caller stops them even after an error.
func (b *bench) startWatchers(ctx context.Context, n int, read readFunc) (*watcherGroup, error) {
	ctx, cancel := context.WithCancel(ctx)
	w := &watcherGroup{wakes: make(chan wake, n), cancel: cancel}
	start := time.Now()
	_, err := b.each(ctx, n, func(_ *conn, i int) (err error) {
		c := b.conn(ctx)
		seen := int64(0)
		err = w.retryShed(func() (err error) {
			seen, err = read(c, i, "")
			return err
		})
		if err != nil {
			return err
		}
		w.running.Go(func() { w.follow(c, i, seen, read) })
		return nil
	})
	if err == nil {
		b.waitToBlock(time.Since(start) / 4) // most have blocked already
	}
	return w, err
}

// waitToBlock waits for queries to block. No API shows that, but it is no more work than answering them was.
func (b *bench) waitToBlock(answering time.Duration) {
	time.Sleep(max(answering, min(b.duration/20, time.Second)))
}

func (w *watcherGroup) follow(c *conn, i int, seen int64, read readFunc) {
	for index := c.index; ; index = c.index {
		var revision int64
		err := w.retryShed(func() (err error) {
			revision, err = read(c, i, "wait=90s&index="+index)
			return err
		})
		if err == nil && (c.index == "" || revision != seen && c.index == index) {
			err = errors.New("X-Consul-Index is missing, or did not move with the data")
		}
		if err == nil && revision == seen {
			continue // a blocking query may return early
		}
		select {
		case w.wakes <- wake{i, revision, time.Now(), err}:
		case <-c.ctx.Done():
			return
		}
		seen = revision
		if err != nil {
			return
		}
	}
}

func (w *watcherGroup) stop() {
	w.cancel()
	w.running.Wait()
}

// change makes a write, and notes how long after it was sent each of watchers from to to-1 saw its revision.
func (w *watcherGroup) change(revision int64, from, to int, write func() error) (slowest time.Duration, err error) {
	var sent time.Time
	err = w.retryShed(func() error {
		sent = time.Now()
		return write()
	})
	if err != nil {
		return 0, err
	}
	timeout := time.After(replyTimeout)
	for left := to - from; left > 0; left-- {
		select {
		case <-timeout:
			return 0, fmt.Errorf("%d watchers did not see a change within %v", left, replyTimeout)
		case woke := <-w.wakes:
			if woke.err != nil {
				return 0, woke.err
			}
			if woke.revision != revision || woke.watcher < from || woke.watcher >= to {
				return 0, fmt.Errorf("watcher %d saw revision %d, which was not just written for it", woke.watcher, woke.revision)
			}
			slowest = max(slowest, woke.at.Sub(sent))
			_ = w.note(woke.at.Sub(sent), nil)
		}
	}
	return slowest, nil
}

// fanOut's rate leaves out the pauses between its rounds.
func (b *bench) fanOut(ctx context.Context) (result, error) {
	n := cmp.Or(b.watchers, defaultFanOut)
	w, err := b.startWatchers(ctx, n, func(c *conn, _ int, query string) (int64, error) { return readService(c, servicePath(0)+"&"+query, 0) })
	defer w.stop()
	if err != nil {
		return result{}, err
	}
	var rounds tally
	var busy time.Duration
	c := b.conn(ctx)
	start := time.Now()
	for busy == 0 || time.Since(start) < b.duration {
		revision := b.revision.Add(1)
		took, err := w.change(revision, 0, n, func() error { return b.register(c, 0, revision) })
		if err != nil {
			return result{}, err
		}
		_ = rounds.note(took, nil)
		busy += took
		b.waitToBlock(took)
	}
	r := w.result(busy)
	r.Last = rounds.result(busy).P50
	return r, nil
}

func (b *bench) keyWatchers(ctx context.Context) (result, error) {
	n := cmp.Or(b.watchers, defaultKeyWatchers)
	w, err := b.startWatchers(ctx, n, func(c *conn, i int, query string) (int64, error) { return readKey(c, keyPath(i)+"?"+query, i) })
	defer w.stop()
	c := b.conn(ctx)
	start := time.Now()
	order := rand.Perm(n) // Each watcher has one turn in n, so that it has blocked again before its next.
	for turn := 0; err == nil && (turn == 0 || time.Since(start) < b.duration); turn++ {
		i := order[turn%n]
		revision := b.revision.Add(1)
		_, err = w.change(revision, i, i+1, func() error { return c.put(keyPath(i), value(i, revision)) })
	}
	return w.result(time.Since(start)), err
}
