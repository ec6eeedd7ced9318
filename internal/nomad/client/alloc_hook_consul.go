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

	consulapi "github.com/hashicorp/consul/api"

	"muster/internal/lib/wait"
	"muster/internal/nomad/client/consul"
)

// Consul is asked about an allocation's instances this often: fast while a deployment
// waits for their health, and otherwise only to register again what Consul has lost.
const (
	fastConsulPoll = 250 * time.Millisecond
	slowConsulPoll = 5 * time.Second
)

// consulServices is what an allocation should have in Consul, and how far that has come. The allocation's lock guards it.
type consulServices struct {
	wanted  []*consulapi.AgentServiceRegistration // replaced, never modified
	version int                                   // counts the changes to wanted
	tried   int                                   // the version of the latest attempt to sync
	problem string                                // what went wrong in that attempt, if anything
	since   time.Time                             // when tried or problem last changed
}

// synced reports whether the present registrations have been tried, with or without success.
func (s *consulServices) synced() bool { return s.tried == s.version }

// A consulHook keeps the allocation's services registered in Consul, and reads the results of their checks.
// When the allocation has ended it deregisters them and logs its tokens out. It does that in the background
// and not in poststop, so that a Consul agent that is away does not delay the allocation's end.
type consulHook struct {
	noopHook
	alloc   *allocRunner
	syncing bool // sync is running; the allocation's lock guards this
	// sent is what Consul has been sent, by instance ID. Only sync uses it.
	sent map[string]*consulapi.AgentServiceRegistration
}

// update starts the sync once there is work for it, which includes what an earlier agent left in Consul.
func (h *consulHook) update() {
	a := h.alloc
	hasWork := a.consul.wanted != nil || len(a.InConsul) > 0 || a.ended() && len(a.ConsulTokens) > 0
	if hasWork && !h.syncing {
		h.syncing = true
		a.client.spawn(h.sync)
	}
}

// sync works until the allocation has ended and left nothing in Consul.
func (h *consulHook) sync(ctx context.Context) {
	a := h.alloc
	h.sent = map[string]*consulapi.AgentServiceRegistration{}
	backoff := wait.NewBackoff(2*firstPause, lastPause)
	for {
		var services consulServices
		var ended bool
		a.locked(func() {
			services = a.consul
			ended = a.ended()
		})
		err := h.deregisterUnwanted(ctx, services.wanted)
		for _, r := range services.wanted {
			err = errors.Join(err, h.register(ctx, r))
		}
		if ended && err == nil {
			if err = a.logOut(ctx); err == nil {
				a.locked(func() { h.syncing = false })
				return
			}
		}
		if ctx.Err() != nil {
			return
		}
		h.recordAttempt(services, err)
		var pause time.Duration
		if err != nil {
			pause = backoff.Next()
		} else {
			backoff.Reset()
			a.locked(func() { pause = h.pollInterval() })
		}
		a.pause(ctx, pause, nil, func() bool {
			return !a.consul.synced() || a.ended() != ended || err == nil && h.pollInterval() < pause
		})
	}
}

// recordAttempt records the outcome of an attempt to sync, and gives the tasks an event when a new problem begins.
func (h *consulHook) recordAttempt(attempted consulServices, err error) {
	a := h.alloc
	var problem string
	if consul.Status(err) == http.StatusForbidden {
		problem = "Refused: " + err.Error()
	} else if err != nil {
		problem = "Waiting: " + err.Error()
	}
	// The later lines of a refusal name its decision, which differs each time.
	changed := firstLine(problem) != firstLine(attempted.problem)
	if attempted.synced() && !changed {
		return
	}
	a.update(func() {
		for _, t := range a.tasks {
			if problem != "" && changed && t.alive() {
				t.record(event(consulEvent, problem, "message", problem))
			}
		}
		a.consul.tried = attempted.version
		a.consul.problem = problem
		a.consul.since = time.Now()
	})
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// pollInterval is also short enough for every check_restart. It needs the allocation's lock.
func (h *consulHook) pollInterval() time.Duration {
	a := h.alloc
	if a.assignment.HealthPolicy != nil && a.Health.Healthy == nil {
		return fastConsulPoll
	}
	interval := slowConsulPoll
	for _, c := range a.checks {
		if c.Consul != nil && c.RestartAfter > 0 {
			interval = min(interval, c.Interval/2)
		}
	}
	return interval
}

func (h *consulHook) deregisterUnwanted(ctx context.Context, wanted []*consulapi.AgentServiceRegistration) error {
	a := h.alloc
	var present map[string]string
	a.locked(func() { present = maps.Clone(a.InConsul) })
	for id, name := range present {
		if slices.ContainsFunc(wanted, func(r *consulapi.AgentServiceRegistration) bool { return r.ID == id }) {
			continue
		}
		err := h.deregister(ctx, id, name)
		if consul.Status(err) == http.StatusForbidden {
			a.client.logger.Error("a service that has ended stays in Consul: give consul.token write on it", "service", name, "id", id, "reason", err)
		} else if err != nil {
			return fmt.Errorf("remove the service %q: %w", name, err)
		}
		delete(h.sent, id)
		a.update(func() { delete(a.InConsul, id) })
	}
	return nil
}

// deregister must work after the service's own token has gone, as it has on a node that was lost.
func (h *consulHook) deregister(ctx context.Context, id, name string) error {
	a := h.alloc
	c := a.client.config.Consul
	if c.Own != nil {
		return c.Own.Remove(ctx, id)
	}
	token, _ := a.storedConsulToken(serviceOwner(name))
	err := c.Agent.Deregister(ctx, cmp.Or(token, c.Token), id)
	if token != "" && consul.Status(err) == http.StatusForbidden {
		return c.Agent.Deregister(ctx, c.Token, id)
	}
	return err
}

// register syncs one instance, and has its service log in again if Consul refuses its token.
func (h *consulHook) register(ctx context.Context, r *consulapi.AgentServiceRegistration) error {
	if err := h.registerOrReadChecks(ctx, r); err != nil {
		delete(h.sent, r.ID)
		h.alloc.dropRefusedToken(ctx, serviceOwner(r.Name), err)
		return fmt.Errorf("register the service %q: %w", r.Name, err)
	}
	h.sent[r.ID] = r
	return nil
}

// registerOrReadChecks only reads the results of the instance's checks if Consul already has it as it is.
func (h *consulHook) registerOrReadChecks(ctx context.Context, r *consulapi.AgentServiceRegistration) error {
	a := h.alloc
	token, err := a.serviceToken(ctx, r.Name)
	if err != nil {
		return err
	}
	if reflect.DeepEqual(h.sent[r.ID], r) {
		err := a.readConsulChecks(ctx, token, r)
		if consul.Status(err) != http.StatusNotFound { // which means that the agent has lost the instance
			return err
		}
	}
	a.update(func() {
		if a.InConsul == nil {
			a.InConsul = map[string]string{}
		}
		a.InConsul[r.ID] = r.Name
	})
	// The next agent must know what to remove, but a full disk must not keep a running task's service out.
	saved := a.client.saves.mark(a)
	a.pause(ctx, deregisterTimeout, saved, func() bool { return a.client.saves.failure() != nil })
	return a.client.config.Consul.Agent.Register(ctx, token, r)
}
