// Package audit writes a line of JSON for each HTTP request. It would rather
// lose lines, and say how many, than hold up a request.
package audit

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/api/route"
)

const (
	maxQueued    = 8192 // lines; under 30 MiB if each is as long as can be
	warnInterval = 10 * time.Second
	closeTimeout = 5 * time.Second
)

// A Log is a route.Auditor.
type Log struct {
	logger  hclog.Logger
	queue   chan *Line
	filters []Filter
	// These count the dropped lines that the audit log, and the agent's log, have yet to report.
	unwritten, unwarned atomic.Int64

	// Only the writing goroutine uses these.
	out     io.WriteCloser
	midLine bool // the file ends within a line
	failing bool // the last write had an error

	stop    chan struct{}
	closed  chan error
	warning sync.WaitGroup
}

// New starts a log that owns out, and gives it one line in each write.
func New(out io.WriteCloser, logger hclog.Logger, filters ...Filter) *Log {
	l := &Log{logger: logger, filters: filters, queue: make(chan *Line, maxQueued), out: out, stop: make(chan struct{}), closed: make(chan error, 1)}
	go l.writeLines()
	l.warning.Go(l.warnPeriodically)
	return l
}

// Audit implements route.Auditor.
func (l *Log) Audit(a route.AuditEvent) {
	if slices.ContainsFunc(l.filters, func(f Filter) bool { return f.matches(a) }) {
		return
	}
	select {
	case l.queue <- newLine(a):
	default:
		l.drop()
	}
}

func (l *Log) drop() {
	l.unwritten.Add(1)
	l.unwarned.Add(1)
	metrics.IncrCounter([]string{"audit", "dropped"}, 1)
}

func (l *Log) writeLines() {
	for {
		select {
		case line := <-l.queue:
			l.record(line)
		case <-l.stop:
			for range len(l.queue) {
				l.record(<-l.queue)
			}
			l.writeDropCount()
			l.closed <- l.out.Close()
			return
		}
	}
}

func (l *Log) record(line *Line) {
	l.writeDropCount()
	if written := l.write(line); !written {
		l.drop()
	}
}

// writeDropCount writes a line that says how many lines were dropped since the last such line, if any were.
func (l *Log) writeDropCount() {
	n := l.unwritten.Load()
	if n <= 0 {
		return
	}
	if written := l.write(&Line{Time: time.Now().UTC(), Dropped: n}); written {
		l.unwritten.Add(-n)
	}
}

// write reports whether the whole line went out.
func (l *Log) write(line *Line) bool {
	text, _ := json.Marshal(line) // only a year beyond 9999 fails
	text = append(text, '\n')
	if l.midLine {
		text = append([]byte{'\n'}, text...)
	}
	n, err := l.out.Write(text)
	if n > 0 {
		l.midLine = text[n-1] != '\n'
	}
	if err != nil && !l.failing {
		l.logger.Warn("the audit log cannot be written", "error", err)
	}
	l.failing = err != nil
	return n == len(text)
}

// warnPeriodically has a goroutine of its own, since the writing one may be stuck.
func (l *Log) warnPeriodically() {
	ticks := time.NewTicker(warnInterval)
	defer ticks.Stop()
	for {
		select {
		case <-ticks.C:
			l.warn()
		case <-l.stop:
			return
		}
	}
}

func (l *Log) warn() {
	if n := l.unwarned.Swap(0); n > 0 {
		l.logger.Warn("audit lines were dropped", "count", n)
	}
}

// Close writes the lines that wait. It gives up on a disk that takes longer than closeTimeout.
func (l *Log) Close() error {
	close(l.stop)
	l.warning.Wait()
	defer l.warn()
	select {
	case err := <-l.closed:
		return err
	case <-time.After(closeTimeout):
		return fmt.Errorf("audit log: %d lines were still waiting for the disk after %v", len(l.queue), closeTimeout)
	}
}
