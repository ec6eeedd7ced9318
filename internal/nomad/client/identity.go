package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"path"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/lib/wait"
	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/nodeapi"
)

const (
	fetchTimeout = 30 * time.Second
	minRenewal   = 250 * time.Millisecond
)

// identities holds the tokens that a task has needed so far. The journal holds none.
type identities struct {
	mu     sync.Mutex
	tokens map[string]token
}

type token struct {
	secret acl.Secret
	due    time.Time // for renewal; zero if it does not expire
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

// pinTokens notes the tokens that templates see or, if those have been rendered before, brings back the ones that they saw.
// A new agent gets new tokens, which would change the files and so restart the task.
func pinTokens(tokens map[string]string, dir allocdir.Task, resumed bool) error {
	for name, token := range tokens {
		file := path.Join(allocdir.Private, name)
		if earlier, _ := dir.Read(file); resumed && len(earlier) > 0 {
			tokens[name] = string(earlier)
		} else if err := dir.Write(file, []byte(token), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// exposedIdentities returns the identities that the task itself is to be given.
func exposedIdentities(spec *api.Task) (all []*api.WorkloadIdentity) {
	for _, identity := range append([]*api.WorkloadIdentity{spec.Identity}, spec.Identities...) {
		if identity.Env || identity.File {
			all = append(all, identity)
		}
	}
	return all
}

// token returns an identity's token, from the servers if there is none yet or it is due.
func (t *taskRunner) token(ctx context.Context, name string) (acl.Secret, error) {
	i := &t.identities
	if held := i.get(name); held.secret != "" && (held.due.IsZero() || time.Now().Before(held.due)) {
		return held.secret, nil
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	secret, expires, err := nodeapi.FetchIdentity(ctx, t.alloc.client.config.Link, t.alloc.id, t.name, name)
	if err != nil {
		err = fmt.Errorf("fetch the task's identity %q: %w", name, err)
		// A lost allocation gets no more, and nothing else would ever stop its poststop task.
		if gone, ok := errors.AsType[*wire.Error](err); ok && gone.Status == http.StatusNotFound && t.lifecycle == api.TaskLifecycleHookPoststop {
			t.alloc.update(func() { t.fail(killEvent(err.Error())) })
		}
		return "", err
	}
	fresh := token{secret: secret}
	if !expires.IsZero() {
		half := max(time.Until(expires)/2, minRenewal)
		fresh.due = time.Now().Add(half + rand.N(half/5))
	}
	i.put(name, fresh)
	return secret, nil
}

// persist is persist, and tells the task of the first failure.
func (t *taskRunner) persist(ctx context.Context, try func() error) bool {
	var once sync.Once
	return retry(ctx, try, func(err error) { once.Do(func() { t.emit(event(api.TaskSetup, "Waiting: "+err.Error())) }) })
}

// deliver fetches an identity, for as long as that takes, and writes its file.
func (t *taskRunner) deliver(ctx context.Context, identity *api.WorkloadIdentity, dir allocdir.Task, renewal bool) error {
	var secret acl.Secret
	fetch := func() (err error) {
		if renewal {
			secret, err = t.token(ctx, identity.Name)
		} else {
			secret, err = t.tokenOrEarlier(ctx, identity.Name, dir)
		}
		return err
	}
	if !t.persist(ctx, fetch) {
		return ctx.Err()
	}
	if err := t.writeToken(ctx, dir, earlierToken(identity.Name), secret, 0o600); err != nil {
		return err
	}
	var name string
	t.alloc.update(func() {
		name = t.alloc.env(t.spec(), nil, nil).Expand(identity.Filepath)
		// A run that an earlier agent started holds that agent's token, and keeps its date.
		if due := t.identities.get(identity.Name).due; !due.IsZero() && (renewal || !t.running() || t.Renewals[identity.Name].IsZero()) {
			if t.Renewals == nil {
				t.Renewals = map[string]time.Time{}
			}
			t.Renewals[identity.Name] = due
		}
	})
	switch {
	case !identity.File:
		return nil
	case name == "" && identity.Name == t.currentSpec().Identity.Name:
		name = path.Join(allocdir.Secrets, "nomad_token")
	case name == "":
		name = path.Join(allocdir.Secrets, "nomad_"+identity.Name+".jwt")
	}
	return t.writeToken(ctx, dir, name, secret, dir.SecretMode(name))
}

// writeToken writes a token's file. On a full disk a task that has never run fails, and any other waits.
func (t *taskRunner) writeToken(ctx context.Context, dir allocdir.Task, name string, secret acl.Secret, mode fs.FileMode) error {
	data := []byte(secret.Reveal())
	if !t.alloc.holds(func() bool { return t.running() || t.Run > 0 }) {
		return dir.Write(name, data, mode)
	}
	return dir.Rewrite(ctx, name, data, mode, func(err error) { t.emit(event(api.TaskSetup, "Waiting: "+err.Error())) })
}

// earlierToken names the file that keeps an identity's latest token for the next agent.
func earlierToken(identity string) string { return path.Join(allocdir.Private, "identity-"+identity) }

// tokenOrEarlier is token, but falls back on the one that the task had last, so that it can restart with no servers.
func (t *taskRunner) tokenOrEarlier(ctx context.Context, name string, dir allocdir.Task) (acl.Secret, error) {
	earlier, _ := dir.Read(earlierToken(name))
	if len(earlier) == 0 {
		return t.token(ctx, name)
	}
	limited, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if secret, err := t.token(limited, name); err == nil || ctx.Err() != nil {
		return secret, err
	}
	kept := token{secret: acl.Secret(earlier)}
	t.alloc.locked(func() { kept.due = t.Renewals[name] })
	t.identities.put(name, kept)
	return kept.secret, nil
}

// renew replaces an identity before it expires, and tells the task as its change_mode says.
func (t *taskRunner) renew(ctx context.Context, identity *api.WorkloadIdentity, dir allocdir.Task) {
	reason := fmt.Sprintf("Identity[%s]: new Identity token acquired", identity.Name)
	for {
		var due time.Time
		t.alloc.locked(func() { due = t.Renewals[identity.Name] })
		if due.IsZero() || !wait.Sleep(ctx, time.Until(due)) {
			return
		}
		if err := t.deliver(ctx, identity, dir, true); errors.Is(err, context.Canceled) {
			return
		} else if err != nil {
			t.alloc.update(func() { t.fail(killEvent(err.Error())) })
			return
		}
		switch {
		case !t.settled(ctx):
		case identity.ChangeMode == "restart":
			t.alloc.update(func() { t.orderRestart(reason, false) })
		case identity.ChangeMode == "signal":
			t.signalOrReport(identity.ChangeSignal, reason)
		}
	}
}
