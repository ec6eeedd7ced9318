package stream

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"muster/internal/api/route"
)

const (
	heartbeatEvery = 10 * time.Second
	writeTimeout   = 3 * heartbeatEvery // after which a subscriber that takes no bytes is dropped
)

var errNoLeader = errors.New("this server has lost the leader, so its events may be out of date: subscribe again")

// deadlineWriter sends each write at once, and gives the client writeTimeout to take it.
type deadlineWriter struct{ w http.ResponseWriter }

func (p deadlineWriter) Write(data []byte) (int, error) {
	_ = http.NewResponseController(p.w).SetWriteDeadline(time.Now().Add(writeTimeout))
	return route.Flushing(p.w).Write(data)
}

type subscriber struct {
	*route.Request
	*subscription
	cursor *cursor
	out    *bufio.Writer // it keeps its first error for Flush
}

// follow sends frames and heartbeats until something goes wrong.
func (s *subscriber) follow() error {
	heartbeat := time.NewTicker(heartbeatEvery)
	defer heartbeat.Stop()
	_, _ = s.out.WriteString("{}\n")
	hasLeader := true
	for {
		f, more, err := s.cursor.read()
		if err == nil && more == nil {
			err = s.send(f)
			if err == nil {
				continue
			}
		}
		flushErr := s.out.Flush()
		if err = cmp.Or(err, flushErr); err != nil {
			return err
		}
		select {
		case <-more:
		case <-s.Context().Done():
			return context.Cause(s.Context())
		case <-heartbeat.C:
			hadLeader := hasLeader
			hasLeader = s.cursor.broker.server.Leader() != ""
			if !hasLeader && !hadLeader {
				return errNoLeader
			}
			if err := s.recheckToken(); err != nil {
				return err
			}
			_, _ = s.out.WriteString("{}\n")
		}
	}
}

func (s *subscriber) recheckToken() error {
	if err := s.Reauthorize(); err != nil {
		return err
	}
	return s.authorize(s.Request)
}

// send writes the part of f that the subscriber wants and may now see, one event at a time.
func (s *subscriber) send(f frame) error {
	if !slices.ContainsFunc(f.events, func(e event) bool { return s.wants(e.header()) }) {
		return nil
	}
	if err := s.recheckToken(); err != nil {
		return err
	}
	before := fmt.Sprintf(`{"Index":%d,"Events":[`, f.index)
	for _, e := range f.events {
		h := e.header()
		if !s.wants(h) || !s.Allows(h.need()) {
			continue
		}
		encoded, err := json.Marshal(struct {
			eventHeader
			Type    string
			Index   uint64
			Payload payload
		}{h, e.kind, f.index, e.payload()})
		if err != nil {
			return err
		}
		_, _ = s.out.WriteString(before)
		if _, err := s.out.Write(encoded); err != nil {
			return err
		}
		before = ","
	}
	if before == "," {
		_, _ = s.out.WriteString("]}\n")
	}
	return nil
}
