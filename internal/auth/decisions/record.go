// Package decisions records, with the reasons, what ACLs refused or hid, and the connections that intentions refused.
//
// Each agent has a [Log]. A client agent sends its records to a server, and a
// reader gathers from all the servers. None of it goes through Raft.
package decisions

import (
	"strings"
	"time"

	"github.com/oklog/ulid/v2"

	"muster/internal/acl/analysis"
	"muster/internal/api/guard"
	"muster/internal/api/wire"
)

// The bounds of one record.
const (
	maxChecks     = 16
	maxConsidered = 4    // rules in one check
	maxText       = 1024 // bytes of one name or rule
	maxReplyText  = 8 * maxText
)

// A Record is one decision as it stood when it was made.
type Record struct {
	ID        string
	Time      time.Time
	Agent     string `json:",omitempty"`
	Effect    guard.Effect
	Request   string
	Accessor  string                `json:"AccessorID,omitempty"`
	Anonymous bool                  `json:",omitempty"`
	Slot      string                `json:",omitempty"`
	Reason    string                `json:",omitempty"`
	Checks    []analysis.Evaluation `json:",omitempty"` // the permissions that the token lacked
	// Told is what the reply said to a caller that sent its own token.
	Told string `json:",omitempty"`

	// Polling marks the record of a request that a view repeats by itself. It stands for those repeats too.
	Polling bool `json:",omitempty"`

	Connection *guard.Connection `json:",omitempty"`

	// Count is how many decisions like this one the record stands for. The first was made at Since.
	Count int
	Since time.Time
}

func newRecord(agent string, d guard.Denial) Record {
	now := time.Now().UTC()
	if !d.At.IsZero() && d.At.Before(now) {
		now = d.At.UTC()
	}
	r := Record{
		ID: ulid.Make().String(), Time: now, Agent: agent, Effect: d.Effect, Request: wire.Redact(d.Request), Count: 1, Since: now,
		Accessor: d.Caller.Accessor, Anonymous: d.Caller.Anonymous, Slot: d.Caller.Slot, Reason: d.Reason, Connection: d.Connection, Polling: d.Polling,
	}
	if d.Caller.HasOwnToken() {
		r.Told = d.Told
	}
	for _, need := range d.Needs[:min(len(d.Needs), maxChecks)] {
		r.Checks = append(r.Checks, Reword(d.API, analysis.Evaluate(d.Caller.Authorizer, need)))
	}
	return r
}

// Reword adapts a refusal to an API that grants the permission only to management tokens.
func Reword(api wire.API, v analysis.Evaluation) analysis.Evaluation {
	if because, fix, only := api.ManagementOnly(v.Permission); only && !v.Allowed {
		return analysis.Evaluation{Permission: v.Permission, Because: because, ToAllow: fix}
	}
	return v
}

// trim brings r within its bounds, and returns about how many bytes it then holds. It leaves copies of r as they are.
func (r *Record) trim() (bytes int) {
	const recordBytes, checkBytes, ruleBytes = 600, 200, 100
	clip := func(limit int, texts ...*string) {
		for _, text := range texts {
			if len(*text) > limit {
				*text = strings.ToValidUTF8((*text)[:limit], "") + "…"
			}
			*text = strings.Clone(*text) // or it would keep its whole request in memory
			bytes += len(*text)
		}
	}
	clip(maxReplyText, &r.Told)
	clip(maxText, &r.ID, &r.Agent, (*string)(&r.Effect), &r.Request, &r.Accessor, &r.Slot, &r.Reason)
	if r.Connection != nil {
		c := new(*r.Connection)
		r.Connection = c
		clip(maxText, &c.Source, &c.Destination, &c.Intention, &c.Because, &c.ToAllow)
	}
	r.Checks = append([]analysis.Evaluation(nil), r.Checks[:min(len(r.Checks), maxChecks)]...)
	for i := range r.Checks {
		c := &r.Checks[i]
		clip(maxText, (*string)(&c.Permission), &c.Name, &c.Path, &c.Names, &c.Kind, &c.Policy, &c.Rule, &c.Because, &c.ToAllow, &c.AddTo)
		c.Considered = append([]analysis.Candidate(nil), c.Considered[:min(len(c.Considered), maxConsidered)]...)
		for j := range c.Considered {
			rule := &c.Considered[j]
			clip(maxText, &rule.Kind, &rule.Policy, &rule.Rule, &rule.Outcome)
		}
		bytes += checkBytes + ruleBytes*len(c.Considered)
	}
	return bytes + recordBytes
}

// An originator is who caused a record. Others can send a token's accessor as a secret, send nothing and so
// use an agent's token, or run a prepared query that stores the token. Those records are kept apart from the token's own,
// and so are those of its polling.
type originator struct {
	accessor, slot string
	own, polling   bool
}

func (r *Record) originator() originator {
	return originator{r.Accessor, r.Slot, r.Told != "", r.Polling}
}

// A groupKey is what the records that are counted together share.
type groupKey struct {
	originator
	effect         guard.Effect
	request, cause string
}

func (r *Record) groupKey() groupKey {
	key := groupKey{originator: r.originator(), effect: r.Effect, request: r.Request, cause: r.Reason}
	if c := r.Connection; c != nil {
		key.cause = c.Source + "\x00" + c.Destination
	} else if len(r.Checks) > 0 && r.Effect == guard.Refused {
		key.cause = string(r.Checks[0].Permission) + "\x00" + r.Checks[0].Name
	}
	return key
}

// evictionKey is the groupKey by which an evicted record is counted into a kept one. A token sees those counts,
// so they are grouped by the reply that it got. Grouped by name, they would confirm a guess at a hidden name.
func (r *Record) evictionKey() groupKey {
	key := r.groupKey()
	if r.Told != "" && r.Connection == nil {
		key.cause = r.Told
	}
	return key
}

// merge counts other into r.
func (r *Record) merge(other *Record) {
	r.Count += other.Count
	if other.Since.Before(r.Since) {
		r.Since = other.Since
	}
}
