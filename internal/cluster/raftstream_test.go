package cluster

import (
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

// A recordingStream dials connections that record the calls of their sending side.
type recordingStream struct {
	raftStreamLayer

	mu    sync.Mutex
	calls []string
}

func (s *recordingStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	conn, err := s.raftStreamLayer.Dial(address, timeout)
	return recordingConn{conn, s}, err
}

func (s *recordingStream) record(call string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, call)
}

// take returns the calls so far, and forgets them.
func (s *recordingStream) take() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := s.calls
	s.calls = nil
	return calls
}

type recordingConn struct {
	net.Conn
	stream *recordingStream
}

func (c recordingConn) SetDeadline(at time.Time) error {
	c.stream.record("SetDeadline")
	return c.Conn.SetDeadline(at)
}

func (c recordingConn) SetWriteDeadline(at time.Time) error {
	c.stream.record("SetWriteDeadline")
	return c.Conn.SetWriteDeadline(at)
}

func (c recordingConn) Write(p []byte) (int, error) {
	c.stream.record("Write")
	return c.Conn.Write(p)
}

func TestRaftSetsADeadlineBeforeEachCall(t *testing.T) {
	to := raft.ServerAddress(lead(t, config("")).Addr())
	port, err := listenAndStart(config(""))
	check(t, err)
	defer port.close()
	stream := &recordingStream{raftStreamLayer: raftStreamLayer{port.raft, Dialer{}}}
	sender := raft.NewNetworkTransport(stream, 1, time.Minute, io.Discard)
	defer sender.Close()
	// The receiver ignores a request of term 0, and answers it.
	request := &raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	for range 2 {
		check(t, sender.AppendEntries("one", to, request, new(raft.AppendEntriesResponse)))
		if got, want := stream.take(), []string{"SetDeadline", "Write"}; !slices.Equal(got, want) {
			t.Errorf("an ordinary call made %q, want %q", got, want)
		}
	}
	pipeline, err := sender.AppendEntriesPipeline("one", to)
	check(t, err)
	defer pipeline.Close()
	_, err = pipeline.AppendEntries(request, new(raft.AppendEntriesResponse))
	check(t, err)
	check(t, (<-pipeline.Consumer()).Error())
	if got, want := stream.take(), []string{"SetWriteDeadline", "Write"}; !slices.Equal(got, want) {
		t.Errorf("a call in a pipeline made %q, want %q", got, want)
	}
}
