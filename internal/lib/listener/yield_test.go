package listener

import (
	"net"
	"net/http"
	"testing"
	"time"
)

func TestNetHTTPReadsRightAfterAReply(t *testing.T) {
	socket := new(recordingConn)
	conn := &yieldingConn{Conn: socket}
	awaitReads := func(n int64) {
		for deadline := time.Now().Add(time.Minute); socket.reads.Load() < n && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
	}
	// The first read gets the request. By the second, net/http watches for the client going away.
	handler := func(w http.ResponseWriter, r *http.Request) {
		awaitReads(2)
		reply(2)(w, r)
	}
	client := dial(t, serve(t, handler, func(tcp *net.TCPConn) net.Conn {
		socket.TCPConn = tcp
		return conn
	}))
	if _, err := client.get(); err != nil {
		t.Fatal(err)
	}
	awaitReads(3)
	if reads := socket.reads.Load(); reads != 3 || conn.replied.Load() {
		t.Errorf("with no second request sent, net/http began %d reads, want 3, of which the last yields", reads)
	}
}
