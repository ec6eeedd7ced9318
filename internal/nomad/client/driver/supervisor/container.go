//go:build linux

package supervisor

import (
	"fmt"
	"io"

	"muster/internal/nomad/client/driver/engine"
)

// startContainer has an engine start a container that the agent has created.
func (s *server) startContainer(c *child, spec *Spec) error {
	c.Container = &ContainerSpec{*spec.Container, spec.Logs, spec.Farewell}
	c.Launching = true
	if err := c.save(false); err != nil {
		return fmt.Errorf("record the task: %w", err)
	}
	go s.watchContainer(c, *c.Container, true)
	return nil
}

// watchContainer copies a container's output until it ends, and then removes it.
// Containers are not the supervisor's children, so a supervisor can take over those of one that died.
func (s *server) watchContainer(c *child, container ContainerSpec, start bool) {
	outcome, fault := container.watch(start, func() { s.events <- func() { s.launched(c, nil) } })
	s.events <- func() {
		c.Code = outcome.Code
		c.OutOfMemory = outcome.OutOfMemory
		c.Lost = outcome.Lost
		if fault != nil {
			c.Fault = fault.Error()
			c.Lost = true
		}
		s.finish(c)
	}
}

// watch follows the container to its end, after starting it if start is set.
func (c ContainerSpec) watch(start bool, started func()) (engine.Outcome, error) {
	var outputs [2]io.Writer
	if c.Logs != nil {
		for i, log := range c.Logs.rotators() {
			defer log.close()
			if err := log.resume(); err != nil && start {
				return engine.Outcome{}, fmt.Errorf("open the task's logs: %w", err)
			}
			outputs[i] = log
		}
	}
	watch, err := c.Watch(outputs[0], outputs[1])
	if err != nil {
		return engine.Outcome{}, err
	}
	defer watch.Close()
	if start {
		if err := watch.Start(); err != nil {
			return engine.Outcome{}, err
		}
	}
	started()
	return watch.Wait(), nil
}
