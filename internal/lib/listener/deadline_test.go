package listener

import (
	"errors"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestALateDeadlineActsAsAPromptOne(t *testing.T) {
	for name, c := range map[string]struct {
		before, during []time.Duration // deadlines set before the read, and a second into it; 0 is none
		took           time.Duration   // a byte comes after a minute
	}{
		"none":            {took: time.Minute},
		"the last counts": {before: []time.Duration{time.Hour, 5 * time.Second}, took: 5 * time.Second},
		"cleared":         {before: []time.Duration{-time.Hour, time.Second, 0}, took: time.Minute},
		"long past":       {before: []time.Duration{-time.Hour}},
		"called off":      {during: []time.Duration{-time.Hour}, took: time.Second},
		"put off":         {before: []time.Duration{2 * time.Second}, during: []time.Duration{9 * time.Second}, took: 9 * time.Second},
		"cleared later":   {before: []time.Duration{2 * time.Second}, during: []time.Duration{0}, took: time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			began := time.Now()
			conn := newLazyDeadlineConn(near)
			set := func(deadlines []time.Duration) {
				for _, after := range deadlines {
					deadline := began.Add(after)
					if after == 0 {
						deadline = time.Time{}
					}
					_ = conn.SetDeadline(deadline)
				}
			}
			set(c.before)
			time.AfterFunc(time.Second, func() { set(c.during) })
			time.AfterFunc(time.Minute, func() { _, _ = far.Write([]byte("x")) })
			_, err := conn.Read(make([]byte, 1))
			if took := time.Since(began); took != c.took || errors.Is(err, os.ErrDeadlineExceeded) != (took < time.Minute) {
				t.Errorf("%s: the read took %v, want %v: %v", name, took, c.took, err)
			}
			_ = near.Close()
		})
	}
}

func TestNetHTTPSetsDeadlinesThatNoReadUses(t *testing.T) {
	const requests = 20
	for _, lazy := range []bool{false, true} {
		socket := new(recordingConn)
		client := dial(t, serve(t, reply(2), func(tcp *net.TCPConn) net.Conn {
			socket.TCPConn = tcp
			if lazy {
				return newLazyDeadlineConn(socket)
			}
			return socket
		}))
		for range requests {
			if _, err := client.get(); err != nil {
				t.Fatal(err)
			}
		}
		// Each request's calls are complete before its reply, except for those that follow the last reply.
		set, past := socket.deadlines.Load(), socket.pastDeadlines.Load()
		if lazy && set > 3*requests+1 {
			t.Errorf("%d deadlines reached the socket in %d requests, want 3 for each at most", set, requests)
		}
		if !lazy && (set <= 6*(requests-1) || set > 6*requests) {
			t.Errorf("net/http set %d deadlines in %d requests, want 6 for each", set, requests)
		}
		if !lazy && past < requests-1 {
			t.Errorf("net/http cancelled %d reads by a deadline long past, want one for each of %d requests", past, requests)
		}
	}
}
