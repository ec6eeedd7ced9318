// Package event spreads user events by gossip. They are not stored in Raft: each
// agent remembers the latest ones that were meant for it.
package event

import (
	"encoding/binary"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/fxamacker/cbor/v2"
	"github.com/google/uuid"
	"github.com/hashicorp/serf/serf"

	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/lib/wait"
)

const (
	maxEvents  = 256
	gossipName = "e:" // the prefix of an event's name in gossip, which leaves room for other kinds of event
)

// An Event is a user event as clients see it.
type Event struct {
	ID            string
	Name          string
	Payload       []byte
	NodeFilter    string
	ServiceFilter string
	TagFilter     string
	Version       int
	LTime         uint64
}

// index is the event's X-Consul-Index. Clients work it out from the ID themselves, so it is not ordered.
func (e *Event) index() uint64 {
	id := uuid.MustParse(e.ID)
	return binary.BigEndian.Uint64(id[:8]) ^ binary.BigEndian.Uint64(id[8:])
}

// A message is an event's payload in gossip, where every byte counts.
type message struct {
	_                  struct{} `cbor:",toarray"`
	ID                 [16]byte
	Payload            []byte
	Node, Service, Tag string // regular expressions; an empty one matches all
}

func (m *message) event(name string, time serf.LamportTime) *Event {
	return &Event{
		ID: uuid.UUID(m.ID).String(), Name: name, Payload: m.Payload,
		NodeFilter: m.Node, ServiceFilter: m.Service, TagFilter: m.Tag, Version: 1, LTime: uint64(time),
	}
}

func (m *message) filters() (node, service, tag *regexp.Regexp, err error) {
	compile := func(what, expression string) *regexp.Regexp {
		compiled, bad := regexp.Compile(expression)
		if bad != nil {
			err = wire.BadRequest("Invalid %s filter: %v", what, bad)
		}
		return compiled
	}
	node = compile("node", m.Node)
	service = compile("service", m.Service)
	tag = compile("tag", m.Tag)
	return node, service, tag, err
}

// A Log holds the events that reached one agent.
type Log struct {
	nodeName string
	services func() []*catalog.Service

	mu      sync.Mutex
	events  []*Event // oldest first
	changed wait.Signal
}

// NewLog returns an empty log for the agent with that name and those local services.
func NewLog(nodeName string, services func() []*catalog.Service) *Log {
	return &Log{nodeName: nodeName, services: services}
}

// Receive takes an event from gossip, and keeps it if it is meant for this agent.
func (l *Log) Receive(gossip serf.UserEvent) {
	name, ours := strings.CutPrefix(gossip.Name, gossipName)
	if !ours {
		return
	}
	var m message
	if err := cbor.Unmarshal(gossip.Payload, &m); err != nil {
		return
	}
	if !l.accepts(&m) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events[max(len(l.events)+1-maxEvents, 0):], m.event(name, gossip.LTime))
	l.changed.Fire()
}

// accepts reports whether this agent matches the message's filters.
func (l *Log) accepts(m *message) bool {
	node, service, tag, err := m.filters()
	if err != nil || !node.MatchString(l.nodeName) {
		return false
	}
	return m.Service == "" || slices.ContainsFunc(l.services(), func(s *catalog.Service) bool {
		return service.MatchString(s.Service) && (m.Tag == "" || slices.ContainsFunc(s.Tags, tag.MatchString))
	})
}

func (l *Log) latest() ([]*Event, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append([]*Event{}, l.events...), l.changed.Next()
}
