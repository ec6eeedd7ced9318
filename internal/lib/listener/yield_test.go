package listener

import (
	"net"
	"net/http"
	"testing"
)

func TestNetHTTPReadsRightAfterAReply(t *testing.T) {
	socket := new(recordingConn)
	conn := &yieldingConn{Conn: socket}
	// The first read gets the request. With the second, net/http watches for the client going away.
	handler := func(w http.ResponseWriter, r *http.Request) {
		awaitCount(&socket.reads, 2)
		reply(2)(w, r)
	}
	client := dial(t, serve(t, handler, func(tcp *net.TCPConn) net.Conn {
		socket.TCPConn = tcp
		return conn
	}))
	if _, err := client.get(); err != nil {
		t.Fatal(err)
	}
	awaitCount(&socket.reads, 3)
	if reads := socket.reads.Load(); reads != 3 || conn.replied.Load() {
		t.Errorf("with no second request sent, net/http began %d reads, want 3, of which the last yields", reads)
	}
}
