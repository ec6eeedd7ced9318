package client

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"muster/internal/acl"
	"muster/internal/nomad/client/consul"
	"muster/internal/nomad/nodeapi"
)

// A tokenOwner is a task or a service that has a Consul token of its own.
type tokenOwner string

func taskOwner(name string) tokenOwner    { return tokenOwner("task/" + name) }
func serviceOwner(name string) tokenOwner { return tokenOwner("service/" + name) }

// storedConsulToken returns owner's token, and whether owner has logged in.
func (a *allocRunner) storedConsulToken(owner tokenOwner) (acl.Secret, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	token, known := a.ConsulTokens[owner]
	return acl.Secret(token), known
}

// consulToken returns owner's token, and logs in if there is none yet.
// The token is empty if owner has no identity, or Consul has no ACLs.
func (a *allocRunner) consulToken(ctx context.Context, owner tokenOwner) (acl.Secret, error) {
	if token, known := a.storedConsulToken(owner); known {
		return token, nil
	}
	// Another login may hang for fetchTimeout, and a task that is being stopped must not wait for that.
	if err := a.loggingIn.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer a.loggingIn.Release(1)
	if token, known := a.storedConsulToken(owner); known {
		return token, nil
	}
	token, err := a.logIn(ctx, owner)
	if err != nil {
		return "", err
	}
	a.update(func() {
		if a.ConsulTokens == nil {
			a.ConsulTokens = map[tokenOwner]string{}
		}
		a.ConsulTokens[owner] = token.Reveal()
	})
	return token, nil
}

func (a *allocRunner) logIn(ctx context.Context, owner tokenOwner) (acl.Secret, error) {
	c := a.client.config.Consul
	kind, name, _ := strings.Cut(string(owner), "/")
	var task, service, method string
	if owner == serviceOwner(name) {
		service = name
		method = c.ServiceAuthMethod
	} else {
		task = name
		method = c.TaskAuthMethod
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	var token acl.Secret
	jwt, err := nodeapi.FetchConsulIdentity(ctx, a.client.config.Link, a.id, task, service)
	if jwt != "" {
		token, err = c.Agent.Login(ctx, method, jwt, map[string]string{"namespace": a.namespace, "job": a.jobID, "alloc": a.id, kind: name})
	}
	if err != nil {
		return "", fmt.Errorf("log in to Consul's auth method %q: %w", method, err)
	}
	return token, nil
}

// tokenOr is like consulToken, but returns fallback in place of an empty token.
func (a *allocRunner) tokenOr(ctx context.Context, owner tokenOwner, fallback acl.Secret) (acl.Secret, error) {
	token, err := a.consulToken(ctx, owner)
	if token == "" && err == nil {
		return fallback, nil
	}
	return token, err
}

func (a *allocRunner) serviceToken(ctx context.Context, name string) (acl.Secret, error) {
	return a.tokenOr(ctx, serviceOwner(name), a.client.config.Consul.Token)
}

// dropRefusedToken has owner log in again if a refusal shows that its token is gone, or that it needs a token after all.
func (a *allocRunner) dropRefusedToken(ctx context.Context, owner tokenOwner, refusal error) {
	token, _ := a.storedConsulToken(owner)
	switch {
	case consul.Status(refusal) == http.StatusForbidden && token == "":
	case consul.UnknownToken(refusal):
		// A server that lags may not know a new token, which must then not be left behind.
		if err := a.client.config.Consul.Agent.Logout(ctx, token); err != nil {
			return
		}
	default:
		return
	}
	a.update(func() {
		if a.ConsulTokens[owner] == token.Reveal() {
			delete(a.ConsulTokens, owner)
		}
	})
}

// logOut gives up all the allocation's Consul tokens.
func (a *allocRunner) logOut(ctx context.Context) error {
	var tokens map[tokenOwner]string
	a.locked(func() { tokens = maps.Clone(a.ConsulTokens) })
	for owner, token := range tokens {
		if c := a.client.config.Consul; token != "" && c.Own == nil {
			if err := c.Agent.Logout(ctx, acl.Secret(token)); err != nil {
				return fmt.Errorf("log out: %w", err)
			}
		}
		a.update(func() { delete(a.ConsulTokens, owner) })
	}
	return nil
}
