package client_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/api/client"
)

// echo answers with the parts of the request that a Client sets.
func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	user, _, _ := r.BasicAuth()
	fmt.Fprintf(w, "%s %s consul=%s nomad=%s user=%s body=%s", r.Method, r.RequestURI, r.Header.Get("X-Consul-Token"), r.Header.Get("X-Nomad-Token"), user, body)
}

func forConsul(t *testing.T, config *consul.Config) client.Client {
	t.Helper()
	if _, err := consul.NewClient(config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(config.HttpClient.CloseIdleConnections)
	return client.ForConsul(config)
}

func TestARequestCarriesTheSettingsOfTheOfficialLibrary(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(echo))
	defer server.Close()
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Config.Serve(listener) }()
	defer listener.Close()

	prefixed := forConsul(t, &consul.Config{Address: server.URL + "/prefix/", Token: "c", Datacenter: "dc2", HttpAuth: &consul.HttpBasicAuth{Username: "u"}})
	for _, test := range []struct {
		client  client.Client
		request client.Request
		want    string
	}{
		{prefixed, client.Request{Path: client.EscapePath("/v1/kv/a b?") + "?raw"}, "GET /prefix/v1/kv/a%20b%3F?dc=dc2&raw= consul=c nomad= user=u body="},
		{prefixed, client.Request{Method: "PUT", Path: "/x", Query: url.Values{"dc": {"dc3"}}, JSON: []int{1}}, "PUT /prefix/x?dc=dc3 consul=c nomad= user=u body=[1]"},
		{forConsul(t, &consul.Config{Address: "unix://" + socket, Token: "c"}), client.Request{Path: "/x?raw"}, "GET /x?raw consul=c nomad= user= body="},
		{
			client.ForNomad(&nomad.Config{Address: server.URL + "/", SecretID: "n", Region: "west", HttpClient: server.Client()}),
			client.Request{Method: "POST", Path: "/x", Body: []byte("text")}, "POST /x?region=west consul= nomad=n user= body=text",
		},
	} {
		reply, err := test.client.Send(t.Context(), test.request)
		if err != nil || string(reply.Body) != test.want {
			t.Errorf("got %q, %v; want %q", reply.Body, err, test.want)
		}
	}
}

func TestAnErrorStatusKeepsItsHeadersAndALongReplyIsRefused(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Consul-Index", "7")
		http.Error(w, "no such key", http.StatusNotFound)
	}))
	defer server.Close()
	c := forConsul(t, &consul.Config{Address: server.URL})
	header, err := c.Call(t.Context(), client.Request{Path: "/x"}, new(string))
	if client.Status(err) != http.StatusNotFound || !strings.Contains(err.Error(), "(no such key)") || c.API.IndexOf(header) != 7 {
		t.Errorf("got %v with %v", err, header)
	}
	c.MaxReply = 4
	if _, err := c.Send(t.Context(), client.Request{Path: "/x"}); err == nil {
		t.Error("a reply over the limit was read")
	}
}
