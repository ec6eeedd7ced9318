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

// dialRecorded returns a client of a new server, and the server's end of its connection, which wrap has wrapped.
func dialRecorded(t *testing.T, wrap func(net.Conn) net.Conn) (*testClient, *recordingConn) {
	socket := new(recordingConn)
	address := serve(t, reply(2), func(tcp *net.TCPConn) net.Conn {
		socket.TCPConn = tcp
		return wrap(socket)
	})
	return dial(t, address), socket
}

func TestNetHTTPSetsDeadlinesThatNoReadUses(t *testing.T) {
	client, socket := dialRecorded(t, func(conn net.Conn) net.Conn { return conn })
	for n := int64(1); n <= 5; n++ {
		if _, err := client.get(); err != nil {
			t.Fatal(err)
		}
		// Some of the calls follow the reply, and an early next request would make them unnecessary.
		awaitCount(&socket.deadlines, 6*n)
		if set, past := socket.deadlines.Load(), socket.pastDeadlines.Load(); set != 6*n || past != n {
			t.Fatalf("in %d requests net/http set %d deadlines, %d of them long past; want 6 and 1 for each request", n, set, past)
		}
	}
}

func TestAtMostHalfOfNetHTTPsDeadlinesReachTheSocket(t *testing.T) {
	const requests = 20
	client, socket := dialRecorded(t, func(conn net.Conn) net.Conn { return newLazyDeadlineConn(conn) })
	for range requests {
		if _, err := client.get(); err != nil {
			t.Fatal(err)
		}
	}
	// The extra deadline is that of the connection's first read.
	if set := socket.deadlines.Load(); set > 3*requests+1 {
		t.Errorf("%d deadlines reached the socket in %d requests, want at most 3 for each", set, requests)
	}
}
