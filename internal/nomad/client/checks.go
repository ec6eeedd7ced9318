package client

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/wait"
	"muster/internal/nomad/client/probe"
	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/nodeapi"
)

// A checkSpec is a check with nothing left to interpolate. Its JSON is hashed into the check's ID,
// so a spec that differs in any way is another check, and the names of these fields must stay.
type checkSpec struct {
	Name, Service, Instance string
	Task                    string // empty for a check of the whole group
	Probe                   probe.Check
	Interval                time.Duration
	Ignored                 bool // on_update is ignore, so the health watcher does not count it
	// RestartAfter failures in a row restart the task, unless it is 0. Those within Grace of its start do not count.
	RestartAfter int
	Grace        time.Duration

	// If Consul is set, the Consul agent runs the check and Probe is not run.
	// With PassesWarning a warning counts as passing, and with ExcusesWarning it causes no restart.
	Consul                        *consul.AgentServiceCheck
	Script                        []string // the command of a script check, which the client runs for Consul
	PassesWarning, ExcusesWarning bool
}

func newCheckSpec(of nodeapi.ServiceInstance, task string, c api.ServiceCheck, env taskenv.Env, host string, port int) checkSpec {
	spec := checkSpec{
		Name: env.Expand(c.Name), Service: of.Name, Instance: of.ID, Task: task, Interval: c.Interval, Ignored: c.OnUpdate == api.OnUpdateIgnore,
		Probe: probe.Check{Address: net.JoinHostPort(host, strconv.Itoa(port)), Timeout: c.Timeout},
	}
	if c.CheckRestart != nil {
		spec.RestartAfter = c.CheckRestart.Limit
		spec.Grace = *c.CheckRestart.Grace
	}
	if c.Type == "http" {
		header := http.Header{}
		for name, values := range c.Header {
			header[http.CanonicalHeaderKey(name)] = env.ExpandAll(values)
		}
		spec.Probe.HTTP = &probe.HTTP{
			Protocol: c.Protocol, Method: env.Expand(c.Method), Path: env.Expand(c.Path), Body: env.Expand(c.Body), Header: header, SkipVerify: c.TLSSkipVerify,
		}
	}
	return spec
}

func (c checkSpec) id() string {
	encoded, _ := json.Marshal(c) // plain data
	return fmt.Sprintf("%.16x", sha256.Sum256(encoded))
}

// A check is a running check, with its latest result. The allocation's lock guards it.
type check struct {
	checkSpec
	stop context.CancelFunc

	last           probe.Result
	probed         time.Time // zero before the first result
	passingSince   time.Time // zero unless it passes
	failures       int
	warningIgnored bool // its last result was a warning that check_restart ignores
}

// syncChecks runs the checks that are wanted, and no others. It needs a.mu.
func (a *allocRunner) syncChecks(wanted []checkSpec) {
	if len(wanted) == 0 && len(a.checks) == 0 {
		return
	}
	kept := map[string]*check{}
	for _, spec := range wanted {
		id := spec.id()
		if kept[id] == nil {
			kept[id] = a.checks[id]
		}
		if kept[id] == nil {
			ctx, stop := context.WithCancel(a.client.ctx)
			c := &check{checkSpec: spec, stop: stop}
			kept[id] = c
			if spec.Consul == nil {
				a.client.spawn(func(context.Context) { a.runCheck(ctx, c) })
			} else if spec.Script != nil {
				a.client.spawn(func(context.Context) { a.runScriptCheck(ctx, c) })
			}
		}
	}
	for id, c := range a.checks {
		if kept[id] == nil {
			c.stop()
		}
	}
	a.checks = kept
}

func (a *allocRunner) runCheck(ctx context.Context, c *check) {
	for {
		result := c.Probe.Run(ctx)
		if ctx.Err() != nil {
			return
		}
		a.handleCheckResult(c, result)
		if !wait.Sleep(ctx, c.Interval) {
			return
		}
	}
}

// handleCheckResult acts on a result. Most results change nothing that the journal or the servers hold.
func (a *allocRunner) handleCheckResult(c *check, result probe.Result) {
	var matters bool
	a.locked(func() { matters = a.recordCheckResult(c, result) })
	if !matters {
		return
	}
	a.update(func() {
		if c.failures == 0 || c.failures < c.RestartAfter {
			return
		}
		for _, t := range a.tasks {
			if c.covers(t) {
				t.orderRestart(fmt.Sprintf("healthcheck: check %q unhealthy", c.Name), true)
			}
		}
		c.failures = 0
	})
}

// covers reports whether the check's failures restart t.
func (c *check) covers(t *taskRunner) bool {
	return t.name == c.Task || c.Task == "" && (t.isMain() || t.sidecar)
}

// recordCheckResult takes a result, and reports whether the check's status changed or a restart is due. It needs a.mu.
func (a *allocRunner) recordCheckResult(c *check, result probe.Result) bool {
	flipped := result.Passed != c.last.Passed
	c.last = result
	c.probed = time.Now()
	if flipped && result.Passed {
		c.passingSince = c.probed
	} else if flipped {
		c.passingSince = time.Time{}
	}
	excused := a.anyTask(func(t *taskRunner) bool {
		return c.covers(t) && t.alive() && (!t.serving() || time.Since(t.StartedAt) < c.Grace)
	})
	c.failures++
	if result.Passed || excused || c.warningIgnored || c.RestartAfter == 0 {
		c.failures = 0
	}
	return flipped || c.failures > 0 && c.failures >= c.RestartAfter
}

// checkResults returns the checks as the API shows them. It takes the lock.
func (a *allocRunner) checkResults() api.AllocCheckStatuses {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := api.AllocCheckStatuses{}
	for id, c := range a.checks {
		status := api.AllocCheckStatus{
			ID: id, Check: c.Name, Group: a.assignment.Name, Service: c.Service, Task: c.Task, Mode: "healthiness",
			Status: "failure", StatusCode: c.last.StatusCode, Output: c.last.Output, Timestamp: c.probed.Unix(),
		}
		if c.Ignored {
			status.Mode = "readiness"
		}
		if c.last.Passed {
			status.Status = "success"
		} else if c.probed.IsZero() {
			status.Status = pending
			status.Output = "nomad: waiting to run"
			status.Timestamp = time.Now().Unix()
		}
		all[id] = status
	}
	return all
}
