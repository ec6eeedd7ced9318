//go:build linux

package supervisor

import (
	"os"
	"path/filepath"
)

// inherit reads the runs of earlier supervisors. One that is not over is either a retired supervisor's or an orphan.
func (s *server) inherit() {
	paths, _ := filepath.Glob(filepath.Join(runsDir, "*"))
	for _, path := range paths {
		run := load(path)
		if run.ID == "" { // a power cut came before its first entry was on disk
			_ = os.Remove(path)
			continue
		}
		// No command may enter a sandbox that is still being built, and only its supervisor knows whether it is.
		run.Launching = !run.over() && len(run.Cgroup) > 0
		s.addInherited(run)
	}
	s.followRetired()
	s.endOrphans()
}

func (s *server) addInherited(run Run) *child {
	c := &child{Run: run, relayed: !run.over()}
	s.runs[c.ID] = c
	if c.relayed {
		s.live++
	}
	return c
}

// endOrphans ends what is left of the runs whose supervisor has died, and takes over its containers.
// It does nothing while a retired supervisor that may have those runs has not greeted.
func (s *server) endOrphans() {
	if s.awaitsGreeting() {
		return
	}
	var lost []*child
	var orphaned []Run
	for _, c := range s.runs {
		if !c.relayed || s.ownerOf(c) != nil {
			continue
		}
		c.relayed = false
		switch last := load(c.file()); {
		case last.over(): // its supervisor saw it end, and exited without reporting that
			c.Run = last
			s.finish(c)
		case c.Container != nil:
			s.takeOver(c)
		default:
			lost = append(lost, c)
			if c.Boot == s.boot {
				orphaned = append(orphaned, c.Run)
			}
		}
	}
	if len(orphaned) > 0 {
		killAll(func() []Member { return scan().leftovers(orphaned) })
	}
	for _, run := range orphaned {
		_ = run.Cgroup.Remove()
	}
	for _, c := range lost {
		c.Lost = true
		s.finish(c)
	}
}

func (s *server) takeOver(c *child) {
	c.tiedSignal = c.Container.Farewell
	go s.watchContainer(c, *c.Container, false)
	for _, signal := range c.signals {
		_ = s.signal(c, signal) // the agent has had its answer
	}
}
