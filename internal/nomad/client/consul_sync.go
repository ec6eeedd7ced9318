package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/lib/wait"
	"muster/internal/nomad/client/consul"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/probe"
)

// Consul is asked about an allocation's instances this often: closely while a
// deployment or a check_restart waits for the answer, and else only to mend what is lost.
const (
	fastConsulPoll = 250 * time.Millisecond
	slowConsulPoll = 5 * time.Second
)

// A listing is what an allocation should have in Consul. The allocation's lock guards it.
type listing struct {
	wanted        []*api.AgentServiceRegistration // replaced, never modified
	version, done int                             // counts the changes to wanted; the last one that was tried
	trouble       string                          // of that try
	since         time.Time                       // that it has had none
	working       bool                            // keepListed is running
}

// list has Consul brought into line with wanted. It needs a.mu.
func (a *allocRunner) list(wanted []*api.AgentServiceRegistration) {
	l := &a.listing
	if !reflect.DeepEqual(wanted, l.wanted) {
		l.wanted = wanted
		a.Advertised = true
		l.version++
	}
	if !l.working && (wanted != nil || len(a.InConsul) > 0 || a.ended() && len(a.ConsulTokens) > 0) {
		l.working = true
		a.client.spawn(a.keepListed)
	}
}

func (a *allocRunner) listed() bool { return a.listing.done == a.listing.version }

// keepListed works until the allocation has ended and left nothing in Consul.
func (a *allocRunner) keepListed(ctx context.Context) {
	sent, l := map[string]*api.AgentServiceRegistration{}, &a.listing
	for retry := firstPause; ; {
		var now listing
		var ended bool
		a.locked(func() { now, ended = *l, a.ended() })
		err := a.unlist(ctx, now.wanted, sent)
		for _, r := range now.wanted {
			err = errors.Join(err, a.enlist(ctx, r, sent))
		}
		if ended && err == nil {
			if err = a.logOut(ctx); err == nil {
				a.locked(func() { l.working = false })
				return
			}
		}
		if ctx.Err() != nil {
			return
		}
		pause := a.noteTry(now, err)
		retry = min(2*retry, lastPause)
		if err != nil {
			pause = retry
		} else {
			retry = firstPause
		}
		a.pause(ctx, pause, nil, func() bool { return !a.listed() || a.ended() != ended || err == nil && a.watchPause() < pause })
	}
}

// noteTry tells the tasks when trouble begins, and returns the time until the next look.
func (a *allocRunner) noteTry(tried listing, err error) (pause time.Duration) {
	l, trouble := &a.listing, ""
	if err != nil {
		trouble = "Waiting: " + err.Error()
		if consul.Status(err) == http.StatusForbidden {
			trouble = "Refused: " + err.Error()
		}
	}
	gist := func(text string) string { // each refusal has a decision of its own
		line, _, _ := strings.Cut(text, "\n")
		return line
	}
	if tried.done != tried.version || gist(trouble) != gist(tried.trouble) {
		a.update(func() {
			for _, t := range a.tasks {
				if trouble != "" && gist(trouble) != gist(l.trouble) && t.alive() {
					t.record(event(consulEvent, trouble, "message", trouble))
				}
			}
			l.done = tried.version
			l.trouble = trouble
			l.since = time.Now()
		})
	}
	a.locked(func() { pause = a.watchPause() })
	return pause
}

// watchPause needs a.mu.
func (a *allocRunner) watchPause() time.Duration {
	if a.assignment.HealthPolicy != nil && a.Health.Healthy == nil {
		return fastConsulPoll
	}
	pause := slowConsulPoll
	for _, c := range a.checks {
		if c.Consul != nil && c.RestartAfter > 0 {
			pause = min(pause, c.Interval/2)
		}
	}
	return pause
}

// unlist removes the instances that are no longer wanted.
func (a *allocRunner) unlist(ctx context.Context, wanted []*api.AgentServiceRegistration, sent map[string]*api.AgentServiceRegistration) error {
	var present map[string]string
	a.locked(func() { present = maps.Clone(a.InConsul) })
	for id, name := range present {
		if slices.ContainsFunc(wanted, func(r *api.AgentServiceRegistration) bool { return r.ID == id }) {
			continue
		}
		if err := a.deregister(ctx, id, name); consul.Status(err) == http.StatusForbidden {
			a.client.logger.Error("a service that has ended stays in Consul: give consul.token write on it", "service", name, "id", id, "reason", err)
		} else if err != nil {
			return fmt.Errorf("remove the service %q: %w", name, err)
		}
		delete(sent, id)
		a.update(func() { delete(a.InConsul, id) })
	}
	return nil
}

// deregister must work after the service's own token has gone, as it has on a node that was lost.
func (a *allocRunner) deregister(ctx context.Context, id, name string) error {
	c := a.client.config.Consul
	if c.Own != nil {
		return c.Own.Remove(ctx, id)
	}
	var token acl.Secret
	a.locked(func() { token = acl.Secret(a.ConsulTokens[serviceOwner(name)]) })
	err := c.Agent.Deregister(ctx, cmp.Or(token, c.Token), id)
	if token != "" && consul.Status(err) == http.StatusForbidden {
		return c.Agent.Deregister(ctx, c.Token, id)
	}
	return err
}

// enlist registers an instance unless the agent has it as it stands, and takes its checks' results.
func (a *allocRunner) enlist(ctx context.Context, r *api.AgentServiceRegistration, sent map[string]*api.AgentServiceRegistration) error {
	token, err := a.serviceToken(ctx, r.Name)
	if err == nil && reflect.DeepEqual(sent[r.ID], r) {
		if err = a.observe(ctx, token, r); err == nil {
			return nil
		} else if consul.Status(err) == http.StatusNotFound { // the agent has lost it
			err = nil
		}
	}
	delete(sent, r.ID)
	if err == nil {
		a.update(func() {
			if a.InConsul == nil {
				a.InConsul = map[string]string{}
			}
			a.InConsul[r.ID] = r.Name
		})
		// The next agent must know what to remove, but a full disk must not keep a running task's service out.
		a.pause(ctx, deregisterTimeout, a.client.saves.mark(a), func() bool { return a.client.saves.failure() != nil })
		if err = a.client.config.Consul.Agent.Register(ctx, token, r); err == nil {
			sent[r.ID] = r
			return nil
		}
	}
	a.dropRefusedToken(ctx, serviceOwner(r.Name), err)
	return fmt.Errorf("register the service %q: %w", r.Name, err)
}

func (a *allocRunner) observe(ctx context.Context, token acl.Secret, r *api.AgentServiceRegistration) error {
	ids := []string{r.ID}
	if r.Connect != nil && r.Connect.SidecarService != nil {
		ids = append(ids, r.ID+sidecarSuffix)
	}
	for _, id := range ids {
		results, err := a.client.config.Consul.Agent.Checks(ctx, token, id)
		if err != nil {
			return err
		}
		for _, result := range results {
			var c *check
			warns := result.Status == api.HealthWarning
			news := probe.Result{Passed: result.Status == api.HealthPassing, Output: result.Output}
			// Its failures are counted once an interval, however often it is looked at.
			if a.holds(func() bool {
				c = a.checks[strings.TrimPrefix(result.CheckID, checkPrefix)]
				if c == nil {
					return false
				}
				news.Passed = news.Passed || warns && c.PassesWarning
				c.warningIgnored = warns && c.ExcusesWarning
				return news.Passed != c.last.Passed || time.Since(c.probed) >= c.Interval
			}) {
				a.handleCheckResult(c, news)
			}
		}
	}
	return nil
}

// runScriptCheck runs a script check in its task, and tells Consul. Exit code 1 is a warning.
func (a *allocRunner) runScriptCheck(ctx context.Context, c *check) {
	t := a.task(c.Task)
	for ok := a.await(ctx, func() bool { return t.serving() && a.listed() }); ok; ok = wait.Sleep(ctx, c.Interval) {
		limited, cancel := context.WithTimeout(ctx, c.Probe.Timeout)
		output := new(probe.Output)
		code, err := t.exec(limited, driver.Command{Args: t.expand(c.Script[0], c.Script[1:]), Stdout: output, Stderr: output})
		cancel()
		status := api.HealthCritical
		text := output.String()
		switch {
		case err != nil:
			text = err.Error()
		case code == 0:
			status = api.HealthPassing
		case code == 1:
			status = api.HealthWarning
		}
		token, err := a.serviceToken(ctx, c.Service)
		if err == nil {
			err = a.client.config.Consul.Agent.Report(ctx, token, checkPrefix+c.id(), status, text)
		}
		if err != nil && ctx.Err() == nil {
			a.client.logger.Warn("Consul did not take a script check's result", "alloc", a.id, "check", c.Name, "error", err)
		}
	}
}
