//go:build linux

package supervisor

import (
	"fmt"
	"io"

	"muster/internal/nomad/client/driver/engine"
)

// startContained has an engine start a container that the agent has created.
func (s *server) startContained(c *child, spec *Spec) error {
	c.Container, c.Launching = &Contained{*spec.Container, spec.Logs, spec.Farewell}, true
	if err := c.save(false); err != nil {
		return fmt.Errorf("record the task: %w", err)
	}
	go s.attend(c, *c.Container, true)
	return nil
}

// attend copies a container's output until it ends, and then removes it.
// Containers are not its children, so a supervisor can take over those of one that died.
func (s *server) attend(c *child, what Contained, start bool) {
	outcome, fault := what.see(start, func() { s.news <- func() { s.launched(c, nil) } })
	s.news <- func() {
		if c.Code, c.OutOfMemory, c.Lost = outcome.Code, outcome.OutOfMemory, outcome.Lost; fault != nil {
			c.Fault, c.Lost = fault.Error(), true
		}
		s.finish(c)
	}
}

func (c Contained) see(start bool, started func()) (engine.Outcome, error) {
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
