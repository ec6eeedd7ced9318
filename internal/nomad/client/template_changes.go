package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
)

// handleChange applies the change_mode of templates whose files have changed, after a random part of their splay.
func (h *templatesHook) handleChange(ctx context.Context, changed []*api.Template) {
	t := h.task
	var splay time.Duration
	var destinations []string
	for _, c := range changed {
		if *c.ChangeMode != "noop" {
			splay = max(splay, *c.Splay)
			destinations = append(destinations, *c.DestPath)
		}
	}
	t.awaitNotStarting(ctx)
	if destinations == nil {
		return
	}
	t.alloc.update(func() {
		if t.running() {
			t.PendingChanges = destinations
		}
	})
	t.alloc.pause(ctx, rand.N(max(splay, 1)), nil, func() bool { return !h.changePending() })
	if ctx.Err() == nil {
		h.applyChangeModes(ctx, changed)
	}
}

// changePending reports whether the present run has yet to be told of a change. It needs the allocation's lock.
func (h *templatesHook) changePending() bool { return h.task.serving() && h.task.PendingChanges != nil }

// applyPendingChanges applies the changes that an earlier agent saw. That agent has waited for some of the splay already.
func (h *templatesHook) applyPendingChanges(ctx context.Context, templates []*api.Template) {
	var destinations []string
	h.task.alloc.locked(func() { destinations = h.task.PendingChanges })
	if destinations == nil {
		return
	}
	unchanged := func(c *api.Template) bool { return !slices.Contains(destinations, *c.DestPath) }
	h.applyChangeModes(ctx, slices.DeleteFunc(slices.Clone(templates), unchanged))
}

// applyChangeModes restarts the task, or else sends it signals and runs scripts, if a change is pending.
func (h *templatesHook) applyChangeModes(ctx context.Context, changed []*api.Template) {
	t := h.task
	if !t.alloc.holds(h.changePending) {
		return
	}
	defer t.alloc.update(func() {
		if ctx.Err() == nil {
			t.PendingChanges = nil
		}
	})
	if slices.ContainsFunc(changed, func(c *api.Template) bool { return *c.ChangeMode == "restart" }) {
		t.alloc.update(func() { t.orderRestart("Template with change_mode restart re-rendered", false) })
		return
	}
	var sent []string
	for _, c := range changed {
		if *c.ChangeMode == "signal" && !slices.Contains(sent, *c.ChangeSignal) {
			t.signalOrReport(*c.ChangeSignal, "Template re-rendered")
			sent = append(sent, *c.ChangeSignal)
		}
	}
	for _, c := range changed {
		if *c.ChangeMode == "script" {
			h.runScript(ctx, c.ChangeScript)
		}
	}
}

// runFirstScripts runs the change scripts that have run_on_first_render, once the task is running.
func (h *templatesHook) runFirstScripts(ctx context.Context, templates []*api.Template) {
	for _, c := range templates {
		if *c.ChangeMode != "script" || !isSet(c.ChangeScript.RunOnFirstRender) {
			continue
		}
		if !h.task.alloc.await(ctx, h.task.running) {
			return
		}
		h.runScript(ctx, c.ChangeScript)
	}
}

func (h *templatesHook) runScript(ctx context.Context, script *api.ChangeScript) {
	t := h.task
	limited := ctx
	if *script.Timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, *script.Timeout)
		defer cancel()
	}
	code, err := t.exec(limited, driver.Command{Args: t.expand(*script.Command, script.Args), Stdout: io.Discard, Stderr: io.Discard})
	message := fmt.Sprintf("Template ran script %s with arguments %v on change", *script.Command, script.Args)
	switch {
	case ctx.Err() != nil || !t.alloc.holds(t.serving):
		return
	case errors.Is(err, context.DeadlineExceeded):
		message += fmt.Sprint(", but it did not finish in ", *script.Timeout)
	case err != nil:
		message += fmt.Sprint(", but it failed: ", err)
	case code != 0:
		message += fmt.Sprint(", but it exited with code ", code)
	default:
		t.emit(event(hookMessage, message))
		return
	}
	t.alloc.update(func() {
		t.record(event(hookFailed, message))
		if isSet(script.FailOnError) {
			t.fail(killEvent("Template script failed, task is being killed"))
		}
	})
}
