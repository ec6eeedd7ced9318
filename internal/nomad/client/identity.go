package client

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/nodeapi"
)

const (
	fetchTimeout = 30 * time.Second
	minRenewal   = 250 * time.Millisecond
)

// identities holds the workload identities' tokens that a task has needed so far. The journal holds none.
type identities struct {
	mu     sync.Mutex
	tokens map[string]token // by the identity's name
}

type token struct {
	secret acl.Secret
	due    time.Time // for renewal; zero if the token does not expire
}

func (i *identities) get(name string) token {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.tokens[name]
}

func (i *identities) put(name string, fresh token) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.tokens == nil {
		i.tokens = map[string]token{}
	}
	i.tokens[name] = fresh
}

// variables returns the tokens that belong in the environment.
func (i *identities) variables(spec *api.Task) map[string]string {
	vars := map[string]string{}
	for _, identity := range exposedIdentities(spec) {
		name := "NOMAD_TOKEN"
		if identity != spec.Identity {
			name += "_" + identity.Name
		}
		if secret := i.get(identity.Name).secret; identity.Env && secret != "" {
			vars[name] = secret.Reveal()
		}
	}
	return vars
}

// exposedIdentities returns the identities that the task itself is given, in a variable or a file.
func exposedIdentities(spec *api.Task) (all []*api.WorkloadIdentity) {
	for _, identity := range append([]*api.WorkloadIdentity{spec.Identity}, spec.Identities...) {
		if identity.Env || identity.File {
			all = append(all, identity)
		}
	}
	return all
}

// token returns an identity's token. It fetches one from the servers if there is none yet, or it is due for renewal.
func (t *taskRunner) token(ctx context.Context, name string) (acl.Secret, error) {
	if held := t.identities.get(name); held.secret != "" && (held.due.IsZero() || time.Now().Before(held.due)) {
		return held.secret, nil
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	secret, expires, err := nodeapi.FetchIdentity(ctx, t.alloc.client.config.Link, t.alloc.id, t.name, name)
	if err != nil {
		err = fmt.Errorf("fetch the task's identity %q: %w", name, err)
		// A lost allocation gets no more tokens, and nothing else would ever stop its poststop task.
		if isStatus(err, http.StatusNotFound) && t.isPoststop() {
			t.kill(err)
		}
		return "", err
	}
	fresh := token{secret: secret}
	if !expires.IsZero() {
		half := max(time.Until(expires)/2, minRenewal)
		fresh.due = time.Now().Add(half + rand.N(half/5))
	}
	t.identities.put(name, fresh)
	return secret, nil
}

// writeToken writes a token's file. On a full disk a task that has never run fails, and any other waits.
func (t *taskRunner) writeToken(ctx context.Context, scope *hookScope, dir allocdir.Task, name string, secret acl.Secret, mode fs.FileMode) error {
	data := []byte(secret.Reveal())
	if t.alloc.holds(func() bool { return t.running() || t.Run > 0 }) {
		return dir.Rewrite(ctx, name, data, mode, scope.waitingOn)
	}
	return dir.Write(name, data, mode)
}
