package consul

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
)

// Login trades a workload's identity for a token, which is empty if the agent has ACLs off.
func (a *Agent) Login(ctx context.Context, method string, jwt acl.Secret, meta map[string]string) (acl.Secret, error) {
	var token struct{ SecretID string }
	err := a.call(ctx, "", http.MethodPost, url.URL{Path: "/v1/acl/login"}, api.ACLLoginParams{AuthMethod: method, BearerToken: jwt.Reveal(), Meta: meta}, &token)
	if Status(err) == http.StatusUnauthorized && strings.Contains(err.Error(), "ACL support disabled") {
		return "", nil
	}
	return acl.Secret(token.SecretID), err
}

// Logout succeeds too if the token is gone already.
func (a *Agent) Logout(ctx context.Context, token acl.Secret) error {
	err := a.call(ctx, token, http.MethodPost, url.URL{Path: "/v1/acl/logout"}, nil, nil)
	if status := Status(err); status == http.StatusUnauthorized || status == http.StatusForbidden {
		return nil
	}
	return err
}

// Register replaces an instance, its checks and its sidecar.
func (a *Agent) Register(ctx context.Context, token acl.Secret, r *api.AgentServiceRegistration) error {
	return a.call(ctx, token, http.MethodPut, url.URL{Path: "/v1/agent/service/register", RawQuery: "replace-existing-checks=true"}, r, nil)
}

// Deregister succeeds too if the instance is gone already.
func (a *Agent) Deregister(ctx context.Context, token acl.Secret, id string) error {
	err := a.call(ctx, token, http.MethodPut, url.URL{Path: "/v1/agent/service/deregister/" + id}, nil, nil)
	if Status(err) == http.StatusNotFound || Status(err) == http.StatusInternalServerError && strings.Contains(err.Error(), "Unknown service") { // as old agents say it
		return nil
	}
	return err
}

// Checks returns the checks of an instance. The error's Status is 404 if the agent lacks it.
func (a *Agent) Checks(ctx context.Context, token acl.Secret, id string) (api.HealthChecks, error) {
	reply, err := a.ask(ctx, token, http.MethodGet, url.URL{Path: "/v1/agent/health/service/id/" + id}, nil)
	var health api.AgentServiceChecksInfo
	// The status of a good reply is the instance's health.
	if err != nil || reply.Status != http.StatusNotFound && json.Unmarshal(reply.Body, &health) == nil {
		return health.Checks, err
	}
	return nil, &Refusal{reply.Status, string(reply.Body[:min(len(reply.Body), 2000)])}
}

// WriteEntry writes a config entry, over any of its kind and name.
func (a *Agent) WriteEntry(ctx context.Context, token acl.Secret, entry api.ConfigEntry) error {
	return a.call(ctx, token, http.MethodPut, url.URL{Path: "/v1/config"}, entry, nil)
}

// Report gives a TTL check its result.
func (a *Agent) Report(ctx context.Context, token acl.Secret, checkID, status, output string) error {
	return a.call(ctx, token, http.MethodPut, url.URL{Path: "/v1/agent/check/update/" + checkID}, struct{ Status, Output string }{status, output}, nil)
}
