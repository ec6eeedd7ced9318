package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/template"
)

// A feed keeps a task's identities and templates current, across its runs.
type feed struct {
	stop context.CancelFunc
	work sync.WaitGroup
}

// startFeed does nothing if the task has one.
func (t *taskRunner) startFeed(ctx context.Context) {
	if t.feed == nil {
		t.newFeed(ctx, t.alloc.holds(func() bool { return t.running() || t.Run > 0 && !*t.spec().RestartPolicy.RenderTemplates }))
	}
}

// awaitFeed returns once the task's templates and identities are in place, it is halted, or ctx ends.
// A restart that is to render the templates afresh goes on with the earlier files if that takes too long.
func (t *taskRunner) awaitFeed(ctx context.Context) {
	a := t.alloc
	settled := func() bool { return t.mustStop() || t.fed }
	rerenders := a.holds(func() bool {
		return t.Run > 0 && *t.spec().RestartPolicy.RenderTemplates && len(t.spec().Templates) > 0
	})
	if rerenders && a.pause(ctx, serverWait, nil, settled) && !a.holds(settled) {
		t.emit(event(templateEvent, "The templates could not be rendered again in time, so the task restarts with the files that it has"))
		t.stopFeed()
		t.newFeed(ctx, true)
	}
	a.await(ctx, settled)
}

// newFeed starts a feed. If it is resumed, the files that are in place count as rendered.
func (t *taskRunner) newFeed(ctx context.Context, resumed bool) {
	a := t.alloc
	spec := t.currentSpec()
	f := new(feed)
	ctx, f.stop = context.WithCancel(ctx)
	t.feed = f
	if len(spec.Templates) == 0 && len(exposedIdentities(spec)) == 0 && !t.usesConsul() {
		a.locked(func() { t.fed = true })
		return
	}
	set := &template.Set{
		Settings: a.client.config.Template, Templates: spec.Templates, Namespace: a.namespace, Link: a.client.config.Link,
		Purpose:   fmt.Sprintf("template of task %s in allocation %.8s", t.name, a.id),
		Token:     func(ctx context.Context) (acl.Secret, error) { return t.token(ctx, spec.Identity.Name) },
		Consul:    t.askConsul,
		Confirm:   a.client.confirmCluster,
		Resumed:   resumed,
		Sampled:   t.keepSamples,
		Changed:   func(changed []*api.Template) { t.react(ctx, changed) },
		EmitEvent: func(message string) { t.emit(event(templateEvent, message, "message", message)) },
	}
	a.locked(func() { set.Ran, set.Samples = t.Run > 0, t.Samples })
	set.Ready = func() {
		a.update(func() { t.fed = true })
		if !set.Resumed {
			f.work.Go(func() { t.runFirstScripts(ctx, spec.Templates) })
		}
		var untold []string
		a.locked(func() { untold = t.PendingChanges })
		if untold != nil { // an earlier agent has waited out some of the splay
			t.announce(ctx, slices.DeleteFunc(slices.Clone(spec.Templates), func(c *api.Template) bool { return !slices.Contains(untold, *c.DestPath) }))
		}
	}
	f.work.Go(func() {
		if err := t.supply(ctx, f, spec, set); err != nil && ctx.Err() == nil {
			a.update(func() { t.fail(killEvent(err.Error())) })
		}
	})
}

func (t *taskRunner) keepSamples(destination string, samples template.Samples) {
	t.alloc.update(func() {
		all := map[string]template.Samples{}
		maps.Copy(all, t.Samples)
		all[destination] = samples
		t.Samples = all
	})
}

func (t *taskRunner) supply(ctx context.Context, f *feed, spec *api.Task, set *template.Set) error {
	user, err := t.user(spec)
	if err != nil {
		return err
	}
	set.Dir = t.dir(user)
	for _, identity := range exposedIdentities(spec) {
		if err := t.deliver(ctx, identity, set.Dir, false); err != nil {
			return err
		}
		f.work.Go(func() { t.renew(ctx, identity, set.Dir) })
	}
	if err := t.connectConsul(ctx, f, spec, set.Dir); err != nil {
		return err
	}
	tokens := t.identities.variables(spec)
	if len(spec.Templates) > 0 {
		if err := pinTokens(tokens, set.Dir, set.Resumed); err != nil {
			return err
		}
	}
	maps.Copy(tokens, t.consulVariables())
	t.alloc.locked(func() { set.Env = t.alloc.env(spec, nil, tokens) })
	if err := set.Run(ctx); err != nil {
		return fmt.Errorf("Template failed: %w", err) //nolint:staticcheck // Nomad's words
	}
	return nil
}

func (t *taskRunner) stopFeed() {
	if f := t.feed; f != nil {
		f.stop()
		f.work.Wait()
		t.feed = nil
		t.alloc.locked(func() { t.fed = false })
	}
}

// settled waits out a launch that may have read the old files, and reports
// whether there is a run to tell of a change. Any later one reads the new files.
func (t *taskRunner) settled(ctx context.Context) bool {
	return t.alloc.await(ctx, func() bool { return !t.starting }) && t.alloc.holds(t.serving)
}

// react tells the task that the files of some templates have changed.
func (t *taskRunner) react(ctx context.Context, changed []*api.Template) {
	var splay time.Duration
	var untold []string
	for _, c := range changed {
		if *c.ChangeMode != "noop" {
			splay = max(splay, *c.Splay)
			untold = append(untold, *c.DestPath)
		}
	}
	t.alloc.await(ctx, func() bool { return !t.starting })
	if untold == nil {
		return
	}
	t.alloc.update(func() {
		if t.running() {
			t.PendingChanges = untold
		}
	})
	if t.alloc.pause(ctx, rand.N(max(splay, 1)), nil, func() bool { return !t.serving() || t.PendingChanges == nil }) {
		t.announce(ctx, changed)
	}
}

// announce does what the templates' change_mode says, if the present run has yet to be told.
func (t *taskRunner) announce(ctx context.Context, changed []*api.Template) {
	if !t.alloc.holds(func() bool { return t.serving() && t.PendingChanges != nil }) {
		return
	}
	defer t.alloc.update(func() {
		if ctx.Err() == nil {
			t.PendingChanges = nil
		}
	})
	var signals []string
	restart := false
	for _, c := range changed {
		restart = restart || *c.ChangeMode == "restart"
		if *c.ChangeMode == "signal" && !slices.Contains(signals, *c.ChangeSignal) {
			signals = append(signals, *c.ChangeSignal)
		}
	}
	if restart {
		t.alloc.update(func() { t.orderRestart("Template with change_mode restart re-rendered", false) })
		return
	}
	for _, name := range signals {
		t.signalOrReport(name, "Template re-rendered")
	}
	for _, c := range changed {
		if *c.ChangeMode == "script" {
			t.runScript(ctx, c.ChangeScript)
		}
	}
}

// signalOrReport is signal where no caller waits to hear of a failure.
func (t *taskRunner) signalOrReport(signal, reason string) {
	if err := t.signal(signal, reason); err != nil {
		t.emit(event(hookFailed, fmt.Sprintf("%s, but %s could not be sent: %v", reason, signal, err)))
	}
}

func (t *taskRunner) runFirstScripts(ctx context.Context, templates []*api.Template) {
	for _, c := range templates {
		if *c.ChangeMode == "script" && isSet(c.ChangeScript.RunOnFirstRender) && t.alloc.await(ctx, t.running) {
			t.runScript(ctx, c.ChangeScript)
		}
	}
}

func (t *taskRunner) runScript(ctx context.Context, script *api.ChangeScript) {
	limited, cancel := ctx, func() {}
	if *script.Timeout > 0 {
		limited, cancel = context.WithTimeout(ctx, *script.Timeout)
	}
	defer cancel()
	code, err := t.exec(limited, driver.Command{Args: t.expand(*script.Command, script.Args), Stdout: io.Discard, Stderr: io.Discard})
	what := fmt.Sprintf("Template ran script %s with arguments %v on change", *script.Command, script.Args)
	switch {
	case ctx.Err() != nil || !t.alloc.holds(t.serving):
		return
	case errors.Is(err, context.DeadlineExceeded):
		what += fmt.Sprint(", but it did not finish in ", *script.Timeout)
	case err != nil:
		what += fmt.Sprint(", but it failed: ", err)
	case code != 0:
		what += fmt.Sprint(", but it exited with code ", code)
	default:
		t.emit(event(hookMessage, what))
		return
	}
	t.alloc.update(func() {
		t.record(event(hookFailed, what))
		if isSet(script.FailOnError) {
			t.fail(killEvent("Template script failed, task is being killed"))
		}
	})
}

// expand returns a command of the job with its ${...} filled in.
func (t *taskRunner) expand(command string, args []string) (expanded []string) {
	t.alloc.locked(func() {
		expanded = t.alloc.env(t.spec(), nil, t.rendered).ExpandAll(append([]string{command}, args...))
	})
	return expanded
}

func isSet(flag *bool) bool { return flag != nil && *flag }
