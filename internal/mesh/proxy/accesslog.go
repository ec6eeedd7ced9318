package proxy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"
)

// maxQueuedLines is how many lines may wait for a slow file. Past that they are dropped, so that no request waits for its line.
const maxQueuedLines = 4096

// The places of an access log other than a file.
const (
	toStdout = "stdout"
	toStderr = "stderr"
)

// An accessLog writes a line of JSON for each visit.
type accessLog struct {
	lines chan accessLine
	log   *logger
}

// An accessLine has no query and no header but the request's ID, since those may hold secrets.
type accessLine struct {
	Time        time.Time `json:"time"`
	Direction   direction `json:"direction"`
	Source      string    `json:"source,omitempty"`
	Destination string    `json:"destination,omitempty"`
	Peer        string    `json:"peer,omitempty"`
	Instance    string    `json:"instance,omitempty"`
	Protocol    string    `json:"protocol"`
	Method      string    `json:"method,omitempty"`
	Path        string    `json:"path,omitempty"`
	Status      int       `json:"status,omitempty"`
	Bytes       int64     `json:"bytes,omitempty"`
	DurationMs  float64   `json:"duration_ms"`
	Error       step      `json:"error,omitempty"`
	RequestID   string    `json:"request_id,omitempty"`
}

func (l *accessLog) add(v *visit) {
	line := accessLine{
		Time: v.began.UTC(), Direction: v.direction, Source: v.source, Destination: v.destination, Peer: v.peer, Instance: v.instance,
		Protocol: cmp.Or(v.protocol, "TCP"), Method: clip(v.method), Path: clip(v.path), Status: v.status, Bytes: v.bytes,
		DurationMs: float64(time.Since(v.began).Microseconds()) / 1000, Error: v.step, RequestID: clip(v.requestID),
	}
	select {
	case l.lines <- line:
	default:
		l.log.warn("the access log is too slow, so lines are dropped", "limit", maxQueuedLines)
	}
}

func (p *Proxy) holdAccessLog(holder context.Context, place string) *accessLog {
	return p.accessLogs.hold(holder, p.alive, place, func(ctx context.Context) *accessLog {
		l := &accessLog{make(chan accessLine, maxQueuedLines), p.log}
		p.workers.Go(func() { l.run(ctx, place) })
		return l
	})
}

// run writes lines until ctx ends, and then those that are queued.
func (l *accessLog) run(ctx context.Context, place string) {
	for ctx.Err() == nil || len(l.lines) > 0 {
		var batch bytes.Buffer
		encoder := json.NewEncoder(&batch)
		select {
		case line := <-l.lines:
			_ = encoder.Encode(line) // it holds only texts and numbers
		case <-ctx.Done():
			continue
		}
		for range len(l.lines) {
			_ = encoder.Encode(<-l.lines)
		}
		if err := appendTo(place, batch.Bytes()); err != nil {
			l.log.warn("cannot write the access log, so lines are dropped", "error", err)
		}
	}
}

// appendTo opens a file for each batch, so that it can be rotated by renaming it.
func appendTo(place string, text []byte) (err error) {
	switch place {
	case toStdout:
		_, err = os.Stdout.Write(text)
	case toStderr:
		_, err = os.Stderr.Write(text)
	default:
		var file *os.File
		if file, err = os.OpenFile(place, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640); err == nil {
			_, err = file.Write(text)
			err = errors.Join(err, file.Close())
		}
	}
	return err
}
