package client

import (
	"context"
	"strings"
	"time"

	consulapi "github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/lib/wait"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/probe"
)

// readConsulChecks takes the results of an instance's checks, and of its sidecar's, from Consul.
func (a *allocRunner) readConsulChecks(ctx context.Context, token acl.Secret, r *consulapi.AgentServiceRegistration) error {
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
			a.handleConsulCheck(result)
		}
	}
	return nil
}

// handleConsulCheck counts a failure once in each of the check's intervals, however often Consul is asked.
func (a *allocRunner) handleConsulCheck(reported *consulapi.HealthCheck) {
	var c *check
	var result probe.Result
	var counts bool
	a.locked(func() {
		c = a.checks[strings.TrimPrefix(reported.CheckID, checkPrefix)]
		if c == nil {
			return
		}
		warning := reported.Status == consulapi.HealthWarning
		result = probe.Result{Passed: reported.Status == consulapi.HealthPassing || warning && c.PassesWarning, Output: reported.Output}
		c.warningIgnored = warning && c.ExcusesWarning
		counts = result.Passed != c.last.Passed || time.Since(c.probed) >= c.Interval
	})
	if counts {
		a.handleCheckResult(c, result)
	}
}

// runScriptCheck runs a script check in its task at each interval, and sends Consul the results.
func (a *allocRunner) runScriptCheck(ctx context.Context, c *check) {
	t := a.task(c.Task)
	if !a.await(ctx, func() bool { return t.serving() && a.consul.synced() }) {
		return
	}
	for {
		status, output := t.runCheckScript(ctx, c)
		token, err := a.serviceToken(ctx, c.Service)
		if err == nil {
			err = a.client.config.Consul.Agent.Report(ctx, token, checkPrefix+c.id(), status, output)
		}
		if err != nil && ctx.Err() == nil {
			a.client.logger.Warn("Consul did not take a script check's result", "alloc", a.id, "check", c.Name, "error", err)
		}
		if !wait.Sleep(ctx, c.Interval) {
			return
		}
	}
}

// runCheckScript runs a check's script once. Exit code 1 is a warning.
func (t *taskRunner) runCheckScript(ctx context.Context, c *check) (status, output string) {
	ctx, cancel := context.WithTimeout(ctx, c.Probe.Timeout)
	defer cancel()
	written := new(probe.Output)
	code, err := t.exec(ctx, driver.Command{Args: t.expand(c.Script[0], c.Script[1:]), Stdout: written, Stderr: written})
	switch {
	case err != nil:
		return consulapi.HealthCritical, err.Error()
	case code == 0:
		return consulapi.HealthPassing, written.String()
	case code == 1:
		return consulapi.HealthWarning, written.String()
	}
	return consulapi.HealthCritical, written.String()
}
