package template

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"muster/internal/nomad/client/consul"
)

func TestDatacentersThatFailAreLeftOutOnRequest(t *testing.T) {
	s := new(Set)
	s.Consul = func(_ context.Context, _, target string, _ any) (consul.Reply, error) {
		if strings.HasSuffix(target, "dc=down") {
			return consul.Reply{Status: http.StatusInternalServerError}, nil
		}
		return consul.Reply{Status: http.StatusOK, Body: []byte(`["up","down"]`)}, nil
	}
	for answering, want := range map[bool]string{false: `["up","down"]`, true: `["up"]`} {
		got := newInputs(t.Context(), s).fetch(t.Context(), query{consul: true, url: "/v1/catalog/datacenters?", answering: answering}, 0)
		if string(got.body) != want {
			t.Errorf("datacenters %v = %s, want %s", answering, got.body, want)
		}
	}
}
