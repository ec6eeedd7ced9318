// Package explain keeps the full story of what ACLs refused or hid, and of the connections that intentions refused.
package explain

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/oklog/ulid/v2"

	"muster/internal/acl"
	"muster/internal/route"
)

// The log's bounds. One token's flood displaces only its own records, until
// maxTokens have been refused; then the longest-quiet token makes room.
const (
	maxTokens          = 1024
	maxRecordsPerToken = 256
	maxBytes           = 16 << 20
	maxChecks          = 16   // in one record
	maxText            = 1024 // bytes of one name or rule in a record
)

// A Record is one decision as it stood when it was made.
type Record struct {
	ID        string
	Time      time.Time
	Agent     string
	Effect    route.Effect
	Request   string
	Accessor  string  `json:"AccessorID,omitempty"`
	Anonymous bool    `json:",omitempty"`
	Slot      string  `json:",omitempty"`
	Reason    string  `json:",omitempty"`
	Checks    []Check `json:",omitempty"`

	Connection *route.Connection `json:",omitempty"`

	bytes int
}

// A Check is one permission that the token lacked.
type Check struct {
	Permission acl.Permission
	Name       string `json:",omitempty"`
	Policy     string `json:",omitempty"` // with Line and Rule, the deciding rule; none if the default decided
	Line       int    `json:",omitempty"`
	Rule       string `json:",omitempty"`
	Because    string
	ToAllow    string
}

// A Log is a bounded memory of one agent's decisions. It implements route.Recorder.
type Log struct {
	agent  string
	suffix string // of every ID
	logger hclog.Logger

	mu      sync.Mutex
	byToken map[string][]*Record // oldest first
	byID    map[string]*Record
	bytes   int
}

// NewLog returns an empty log. Its IDs end in a digest of nodeID, which tells
// whose log to ask without giving a refused caller the node's name.
func NewLog(nodeName, nodeID string, logger hclog.Logger) *Log {
	return &Log{agent: nodeName, suffix: suffix(nodeID), logger: logger, byToken: map[string][]*Record{}, byID: map[string]*Record{}}
}

func suffix(nodeID string) string {
	digest := sha256.Sum256([]byte(nodeID))
	return fmt.Sprintf("-%X", digest[:4])
}

// Record implements route.Recorder.
func (l *Log) Record(d route.Denial) string {
	record := &Record{
		ID: ulid.Make().String() + l.suffix, Time: time.Now().UTC(), Agent: l.agent, Effect: d.Effect,
		Accessor: d.Caller.Accessor, Anonymous: d.Caller.Anonymous, Slot: d.Caller.Slot, Reason: d.Reason, bytes: 400,
	}
	keep := func(text string) string {
		if len(text) > maxText {
			text = strings.ToValidUTF8(text[:maxText], "") + "…"
		}
		record.bytes += len(text)
		return strings.Clone(text) // or it would pin the whole request that it is a part of
	}
	record.Request = keep(d.Request)
	for _, need := range d.Needs[:min(len(d.Needs), maxChecks)] {
		rule, because, fix := d.API.Explain(d.Caller, need)
		check := Check{Permission: need.Permission, Name: keep(need.Name), Because: keep(because), ToAllow: keep(fix)}
		if rule != nil {
			check.Policy, check.Line, check.Rule = keep(rule.Policy.Source.Name), rule.Line, keep(rule.Text)
		}
		record.Checks = append(record.Checks, check)
	}
	if c := d.Connection; c != nil {
		record.Connection = &route.Connection{
			Source: keep(c.Source), Destination: keep(c.Destination), Intention: keep(c.Intention), Because: keep(c.Because), ToAllow: keep(c.ToAllow),
		}
	}
	l.add(record)
	metrics.IncrCounterWithLabels([]string{"acl", "denials"}, 1, []metrics.Label{{Name: "effect", Value: string(d.Effect)}})
	l.logger.Debug("request "+string(d.Effect), "request", record.Request, "accessor", record.Accessor, "decision", record.ID)
	return record.ID
}

func (l *Log) add(record *Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	token := record.Accessor
	l.byToken[token] = append(l.byToken[token], record)
	l.byID[record.ID] = record
	l.bytes += record.bytes
	if len(l.byToken[token]) > maxRecordsPerToken {
		l.dropOldest(token)
	}
	if len(l.byToken) > maxTokens {
		quietest := l.pick(func(a, b []*Record) bool { return a[len(a)-1].Time.Before(b[len(b)-1].Time) })
		for len(l.byToken[quietest]) > 0 {
			l.dropOldest(quietest)
		}
	}
	for l.bytes > maxBytes {
		l.dropOldest(l.pick(func(a, b []*Record) bool { return len(a) > len(b) }))
	}
}

// pick returns the token whose records come first by before.
func (l *Log) pick(before func(a, b []*Record) bool) (token string) {
	var best []*Record
	for candidate, records := range l.byToken {
		if best == nil || before(records, best) {
			token, best = candidate, records
		}
	}
	return token
}

func (l *Log) dropOldest(token string) {
	records := l.byToken[token]
	delete(l.byID, records[0].ID)
	l.bytes -= records[0].bytes
	records[0] = nil
	if l.byToken[token] = records[1:]; len(records) == 1 {
		delete(l.byToken, token)
	}
}

// Get returns the record with that ID, or nil if it has been displaced.
func (l *Log) Get(id string) *Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byID[id]
}

// Records returns all records, newest first.
func (l *Log) Records() []*Record {
	l.mu.Lock()
	records := make([]*Record, 0, len(l.byID))
	for _, record := range l.byID {
		records = append(records, record)
	}
	l.mu.Unlock()
	slices.SortFunc(records, func(a, b *Record) int { return cmp.Compare(b.ID, a.ID) })
	return records
}
