package decisions

import (
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/api/guard"
)

// The log's bounds. When it is full, the token that takes most room gives up its oldest record.
const (
	maxRecordsPerToken = 256
	maxBytes           = 16 << 20
	maxOutboxBytes     = 1 << 20
	// pollingRepeat is how long a record of polling stands for its repeats.
	pollingRepeat = 10 * time.Minute
)

// A Log holds recent decisions in bounded memory. It implements guard.Recorder.
type Log struct {
	agent   string
	logger  hclog.Logger
	records *buffer
	outbox  *buffer // what a client agent has yet to send to a server; nil on a server
	tally   tally
}

// NewLog returns an empty log. On a client agent, run SendToServers too.
func NewLog(nodeName string, client bool, logger hclog.Logger) *Log {
	l := &Log{agent: nodeName, logger: logger, records: newBuffer(maxBytes)}
	if client {
		l.outbox = newBuffer(maxOutboxBytes)
	}
	return l
}

// Record implements guard.Recorder.
func (l *Log) Record(d guard.Denial) string {
	record := newRecord(l.agent, d)
	bytes := record.trim()
	l.tally.add(d)
	if id, repeated := l.records.repeats(&record); repeated {
		// With no Told, records are grouped by what the caller was not told. The same ID twice would confirm a guess at that.
		if record.Told == "" {
			return record.ID
		}
		return id
	}
	l.records.add(record, bytes)
	if l.outbox != nil {
		l.outbox.add(record, bytes)
	}
	l.logger.Debug("request "+string(d.Effect), "request", record.Request, "accessor", record.Accessor, "decision", record.ID)
	return record.ID
}

// Get returns the record with that ID, or nil if it has been evicted.
func (l *Log) Get(id string) *Record {
	l.records.mu.Lock()
	defer l.records.mu.Unlock()
	if e := l.records.byID[id]; e != nil {
		return new(e.Record)
	}
	return nil
}

// Records returns the records of one token or, for an empty accessor, of all, newest first.
func (l *Log) Records(accessor string) []Record {
	return newestFirst(l.records.records(accessor, false))
}
