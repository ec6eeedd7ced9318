package cluster

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// An agent that fell back to plain text while its server was starting must not be left with that connection.
func TestARefusedCallerIsAnsweredAndThenDisconnected(t *testing.T) {
	for refusal, want := range map[error]int{ErrPlainTextEnded: http.StatusConflict, errStarting: http.StatusMisdirectedRequest} {
		keys := keyed(KeySources{PlainText: plainRule{refusal}}).Keys
		var protocols http.Protocols
		protocols.SetUnencryptedHTTP2(true)
		server := httptest.NewUnstartedServer(checkCallers(http.NotFoundHandler()))
		server.Config.Protocols = &protocols
		server.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
			return withCaller(ctx, &caller{Conn: conn, keys: keys})
		}
		closed := make(chan struct{})
		server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(closed)
			}
		}
		server.Start()
		t.Cleanup(server.Close)

		client := http.Client{Transport: &http.Transport{Protocols: &protocols}}
		response, err := client.Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("with %q the status is %d, want %d", refusal, response.StatusCode, want)
		}
		select {
		case <-closed:
		case <-time.After(20 * time.Second):
			t.Fatalf("with %q the connection stays open", refusal)
		}
	}
}
