package command

import (
	"bytes"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// put runs a command that writes to server, and returns what it printed.
func put(server *httptest.Server, options ...string) string {
	c := &Command{Name: "put", Reach: Agent, Setup: NoFlags(func(c *Call) error {
		reply, err := c.Exchange(http.MethodPut, "/first", "")
		c.Printf("%s", reply)
		return err
	})}
	var out bytes.Buffer
	c.Run(append([]string{"-http-addr", server.URL}, options...), Terminal{Stdout: &out, Stderr: &out})
	return out.String()
}

var echoToken = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("X-Consul-Token")) })

func tempFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTokenPrecedence(t *testing.T) {
	server := httptest.NewServer(echoToken)
	defer server.Close()
	want := func(token string, options ...string) {
		t.Helper()
		if got := put(server, options...); got != token {
			t.Errorf("with %v the token was %q, want %q", options, got, token)
		}
	}
	t.Setenv("CONSUL_HTTP_TOKEN", "variable")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", "")
	want("variable")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", tempFile(t, "variable's file\n"))
	want("variable's file")
	want("flag", "-token=flag")
	want("variable", "-token=variable")
	want("flag's file", "-token=flag", "-token-file", tempFile(t, "\ufeffflag's file\r\n"))
}

func TestTLSIsVerified(t *testing.T) {
	server := httptest.NewUnstartedServer(echoToken)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	ca := tempFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	if got := put(server, "-token=t", "-ca-file", ca); got != "t" {
		t.Errorf("with its CA: %s", got)
	}
	for _, options := range [][]string{nil, {"-ca-file", ca, "-tls-server-name=other.test"}} {
		if got := put(server, options...); !strings.Contains(got, "failed to verify certificate") {
			t.Errorf("with %v: %s", options, got)
		}
	}
}

func TestRedirectsThatChangeTheRequestAreNotFollowed(t *testing.T) {
	other := httptest.NewServer(echoToken)
	defer other.Close()
	for target, status := range map[string]int{other.URL: http.StatusTemporaryRedirect, "/second": http.StatusMovedPermanently} {
		mux := http.NewServeMux()
		mux.Handle("/first", http.RedirectHandler(target, status))
		mux.Handle("/second", echoToken)
		server := httptest.NewServer(mux)
		if got := put(server, "-token=t"); !strings.Contains(got, "Unexpected response code: 30") {
			t.Errorf("a redirect to %s gave %q", target, got)
		}
		server.Close()
	}
}
