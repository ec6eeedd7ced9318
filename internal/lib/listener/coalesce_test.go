package listener

import (
	"net"
	"slices"
	"testing"
)

func TestNetHTTPSendsALongReplyInTwoWrites(t *testing.T) {
	const size = 32 << 10
	for _, coalesce := range []bool{false, true} {
		socket := new(recordingConn)
		client := dial(t, serve(t, reply(size), func(tcp *net.TCPConn) net.Conn {
			socket.TCPConn = tcp
			if coalesce {
				return coalesced(socket)
			}
			return socket
		}))
		if body, err := client.get(); err != nil || !slices.Equal(body, bodyOf(size)) {
			t.Fatalf("coalesce=%v: got %d bytes that are not the body, %v", coalesce, len(body), err)
		}
		writes := socket.writeSizes()
		if !coalesce && (len(writes) != 2 || writes[0] != httpBufferSize) {
			t.Errorf("net/http made writes of %d bytes, want %d and the rest", writes, httpBufferSize)
		}
		if coalesce && len(writes) != 0 {
			t.Errorf("there were writes of %d bytes, want the whole reply in one writev", writes)
		}
	}
}
