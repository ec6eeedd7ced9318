package client

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/lib/wait"
	"muster/internal/nomad/client/allocdir"
)

// An identityHook gives the task the workload identities that it exposes, and renews them in the background.
type identityHook struct {
	noopHook
	task *taskRunner
}

func (h *identityHook) resume(ctx context.Context, scope *hookScope) error {
	return h.prestart(ctx, scope)
}

func (h *identityHook) prestart(ctx context.Context, scope *hookScope) error {
	spec := h.task.currentSpec()
	for _, identity := range exposedIdentities(spec) {
		dir, err := h.task.ownedDir(spec)
		if err != nil {
			return killError{err}
		}
		if err := h.deliver(ctx, scope, identity, dir, false); err != nil {
			return killError{err}
		}
		scope.background(func(ctx context.Context) { h.renew(ctx, scope, identity, dir) })
	}
	scope.markDone()
	return nil
}

// deliver fetches an identity's token, for as long as that takes, and writes its file.
func (h *identityHook) deliver(ctx context.Context, scope *hookScope, identity *api.WorkloadIdentity, dir allocdir.Task, renewal bool) error {
	t := h.task
	var secret acl.Secret
	err := scope.retry(ctx, func() (err error) {
		if renewal {
			secret, err = t.token(ctx, identity.Name)
		} else {
			secret, err = h.tokenOrSaved(ctx, identity.Name, dir)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := t.writeToken(ctx, scope, dir, savedTokenFile(identity.Name), secret, 0o600); err != nil {
		return err
	}
	var file string
	t.alloc.update(func() {
		file = h.tokenFile(identity)
		h.scheduleRenewal(identity.Name, renewal)
	})
	if !identity.File {
		return nil
	}
	return t.writeToken(ctx, scope, dir, file, secret, dir.SecretMode(file))
}

// tokenFile names the file in which the task finds an identity's token. It needs the allocation's lock.
func (h *identityHook) tokenFile(identity *api.WorkloadIdentity) string {
	if name := h.task.env().Expand(identity.Filepath); name != "" {
		return name
	}
	if identity.Name == h.task.spec().Identity.Name {
		return path.Join(allocdir.Secrets, "nomad_token")
	}
	return path.Join(allocdir.Secrets, "nomad_"+identity.Name+".jwt")
}

// scheduleRenewal records when the token that was just fetched is due. It needs the allocation's lock.
func (h *identityHook) scheduleRenewal(name string, renewal bool) {
	t := h.task
	due := t.identities.get(name).due
	// A run that an earlier agent started holds that agent's token, and keeps its date.
	keepsDate := !renewal && t.running() && !t.Renewals[name].IsZero()
	if due.IsZero() || keepsDate {
		return
	}
	if t.Renewals == nil {
		t.Renewals = map[string]time.Time{}
	}
	t.Renewals[name] = due
}

// savedTokenFile names the file that keeps an identity's latest token for the next agent.
func savedTokenFile(identity string) string { return path.Join(allocdir.Private, "identity-"+identity) }

// tokenOrSaved falls back on the token that the task had last, so that the task can restart while the servers are away.
func (h *identityHook) tokenOrSaved(ctx context.Context, name string, dir allocdir.Task) (acl.Secret, error) {
	t := h.task
	saved, _ := dir.Read(savedTokenFile(name))
	if len(saved) == 0 {
		return t.token(ctx, name)
	}
	limited, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if secret, err := t.token(limited, name); err == nil || ctx.Err() != nil {
		return secret, err
	}
	kept := token{secret: acl.Secret(saved)}
	t.alloc.locked(func() { kept.due = t.Renewals[name] })
	t.identities.put(name, kept)
	return kept.secret, nil
}

// renew replaces an identity's token each time before it expires, and applies the identity's change_mode.
func (h *identityHook) renew(ctx context.Context, scope *hookScope, identity *api.WorkloadIdentity, dir allocdir.Task) {
	t := h.task
	reason := fmt.Sprintf("Identity[%s]: new Identity token acquired", identity.Name)
	for {
		var due time.Time
		t.alloc.locked(func() { due = t.Renewals[identity.Name] })
		if due.IsZero() {
			return
		}
		if !wait.Sleep(ctx, time.Until(due)) {
			return
		}
		if err := h.deliver(ctx, scope, identity, dir, true); err != nil {
			if !errors.Is(err, context.Canceled) {
				t.kill(err)
			}
			return
		}
		t.awaitNotStarting(ctx)
		if ctx.Err() != nil || !t.alloc.holds(t.serving) {
			continue
		}
		switch identity.ChangeMode {
		case "restart":
			t.alloc.update(func() { t.orderRestart(reason, false) })
		case "signal":
			t.signalOrReport(identity.ChangeSignal, reason)
		}
	}
}
