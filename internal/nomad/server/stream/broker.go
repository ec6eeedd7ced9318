// Package stream serves Nomad's event stream.
//
// Every server turns the rows that commands change into events, and keeps the
// latest in memory. The writer only appends; each subscriber follows at its own
// pace, and filters, authorizes and encodes the events itself.
package stream

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/store"
)

const (
	// A subscriber may fall maxLag frames behind, or EventSettings.Replay if that is more.
	// One log entry can hold many more commands than Nomad's default buffer.
	maxLag = 1 << 14
	// maxEvents bounds the events in all frames. The newest frame is kept whatever its size.
	maxEvents      = 1 << 18
	maxSubscribers = 4096
)

// EventSettings are the settings of a server's event stream.
type EventSettings struct {
	EnableBroker bool `key:"enable_event_broker" json:"EnableEventBroker"`
	// Replay is how many past frames a new subscriber can get.
	Replay int `key:"event_buffer_size" json:"EventBufferSize"`
}

// DefaultSettings are Nomad's.
var DefaultSettings = EventSettings{EnableBroker: true, Replay: 100}

// A frame holds events that have one index, and is sent as one line of a stream.
type frame struct {
	index  uint64
	events []event
}

// A Broker holds a server's latest events.
type Broker struct {
	server   *cluster.Server
	disabled bool
	replay   int
	changed  wait.Signal

	mu          sync.Mutex
	frames      []frame
	first       int    // the number of frames[0], counting from the start
	events      int    // in frames
	forgotten   uint64 // events up to this index may be missing from frames
	restores    int
	subscribers int
}

// New returns an agent's Broker. On a client agent server is nil, and the Broker only has the route to pass on.
func New(server *cluster.Server, c EventSettings) *Broker {
	b := &Broker{server: server, disabled: !c.EnableBroker, replay: c.Replay}
	if server != nil && c.EnableBroker {
		server.Store().Observe(b, observed...)
	}
	return b
}

// Committed implements store.Observer.
func (b *Broker) Committed(before, after *store.Snapshot, commits []store.Commit) {
	versions := &specFinder{before: before, after: after}
	var frames []frame
	for _, commit := range commits {
		// Nomad makes an evaluation's successor in a write of its own, and its clients expect it on a line of its own.
		successors := frame{index: commit.Index}
		rest := frame{index: commit.Index}
		for _, change := range commit.Changes {
			e := eventOf(change, versions)
			if eval, ok := e.row.(*api.Evaluation); ok && change.Before == nil && eval.PreviousEval != "" {
				successors.events = append(successors.events, e)
			} else if e.kind != noEvent {
				rest.events = append(rest.events, e)
			}
		}
		frames = append(frames, successors, rest)
	}
	b.add(slices.DeleteFunc(frames, func(f frame) bool { return f.events == nil }))
}

func (b *Broker) add(frames []frame) {
	if len(frames) == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, f := range frames {
		b.frames = append(b.frames, f)
		b.events += len(f.events)
	}
	keep := b.replay
	if b.subscribers > 0 {
		keep = max(keep, maxLag)
	}
	for len(b.frames) > keep || b.events > maxEvents && len(b.frames) > 1 {
		b.forgotten = b.frames[0].index
		b.events -= len(b.frames[0].events)
		b.frames[0] = frame{}
		b.frames = b.frames[1:]
		b.first++
	}
	b.changed.Fire()
}

// Replaced implements store.Observer.
func (b *Broker) Replaced(s *store.Snapshot) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.frames = nil
	b.events = 0
	b.forgotten = s.Index
	b.restores++
	b.changed.Fire()
}

// A cursor is one subscriber's position in the frames.
type cursor struct {
	broker         *Broker
	next, restores int
}

// subscribe returns a cursor at the first frame to be replayed that has at least
// that index, or else at the end, and the index up to which events may be lost. The caller closes the cursor.
func (b *Broker) subscribe(index uint64) (c *cursor, forgotten uint64, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.subscribers >= maxSubscribers {
		return nil, 0, wire.Errorf(http.StatusTooManyRequests, "%d event streams are open already", maxSubscribers)
	}
	b.subscribers++
	oldest := max(len(b.frames)-b.replay, 0)
	forgotten = b.forgotten
	if oldest > 0 {
		forgotten = b.frames[oldest-1].index
	}
	at, _ := slices.BinarySearchFunc(b.frames, index, func(f frame, index uint64) int { return cmp.Compare(f.index, index) })
	return &cursor{b, b.first + max(at, oldest), b.restores}, forgotten, nil
}

func (c *cursor) close() {
	c.broker.mu.Lock()
	defer c.broker.mu.Unlock()
	c.broker.subscribers--
}

var (
	errRestored = errors.New("the state was restored from a snapshot: read it again, then subscribe again")
	errTooSlow  = errors.New("this subscriber fell too far behind, and events were lost: read the state again, then subscribe again")
)

// read returns the next frame or, if there is none yet, a channel that is closed once there may be.
func (c *cursor) read() (frame, <-chan struct{}, error) {
	b := c.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	switch at := c.next - b.first; {
	case c.restores != b.restores:
		return frame{}, nil, errRestored
	case at < 0:
		return frame{}, nil, errTooSlow
	case at == len(b.frames):
		return frame{}, b.changed.Next(), nil
	default:
		c.next++
		return b.frames[at], nil, nil
	}
}
