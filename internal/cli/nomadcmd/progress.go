package nomadcmd

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/term"

	"muster/internal/cli/command"
)

// maxWaiting is how many allocations that are not healthy yet the live view lists.
const maxWaiting = 10

// A progress is a deployment and its allocations at one moment.
type progress struct {
	*api.Deployment
	allocs []*api.AllocationListStub
}

// watchDeployment shows a deployment until it ends: redrawn in place on a
// terminal, and otherwise as one line for each change.
func (c *call) watchDeployment(id string) (*api.Deployment, error) {
	c.step("Monitoring deployment %q", c.id(id))
	fd, live := terminalOf(c.Stdout)
	live = live && os.Getenv("TERM") != "dumb"
	var p progress
	changes := changeLog{}
	view := screen{call: c}
	warn := func(format string, args ...any) {
		view.draw(0, func(*call) {})
		c.Warnf(format, args...)
	}
	err := follow(warn, func(q *api.QueryOptions) (meta *api.QueryMeta, done bool, err error) {
		if p.Deployment, meta, err = c.api.Deployments().Info(id, q); err != nil {
			return nil, false, err
		}
		if p.allocs, _, err = c.api.Deployments().Allocations(id, nil); err != nil {
			return nil, false, err
		}
		if live {
			_, height, _ := term.GetSize(fd) // an unknown height is 0, and sets no limit
			view.draw(height, p.print)
		} else {
			p.printChanges(c, changes)
		}
		return meta, ended(p.Deployment), nil
	})
	return p.Deployment, err
}

// printChanges prints what has changed.
func (p progress) printChanges(c *call, changes changeLog) {
	for _, a := range p.allocs {
		changes.print(c, a.ID, "Allocation %q (%s) is %s: %s", c.id(a.ID), a.Name, health(a), latestEvent(a))
	}
	for name, g := range sorted(p.TaskGroups) {
		line := fmt.Sprintf("%d desired, %d placed, %d healthy, %d unhealthy", g.DesiredTotal, g.PlacedAllocs, g.HealthyAllocs, g.UnhealthyAllocs)
		if g.DesiredCanaries > 0 {
			line += ", canaries " + canaries(g)
		}
		if !g.RequireProgressBy.IsZero() && !ended(p.Deployment) {
			line += ", progress due by " + cell(g.RequireProgressBy)
		}
		changes.print(c, "group "+name, "Group %q: %s", name, line)
	}
	changes.print(c, "status", "Deployment %q %s: %s", c.id(p.ID), p.Status, p.StatusDescription)
}

// print prints the deployment's groups, and the allocations that are not healthy yet.
func (p progress) print(c *call) {
	c.Printf("Deployment %q of %q, version %d, %s: %s\n\n", c.id(p.ID), p.JobID, p.JobVersion, p.Status, p.StatusDescription)
	var groups []row
	for name, g := range sorted(p.TaskGroups) {
		deadline := "-"
		if !g.RequireProgressBy.IsZero() && !ended(p.Deployment) && g.HealthyAllocs < g.DesiredTotal {
			deadline = "in " + max(time.Until(g.RequireProgressBy), 0).Round(time.Second).String()
		}
		groups = append(groups, row{name, bar(g), g.DesiredTotal, g.PlacedAllocs, g.HealthyAllocs, g.UnhealthyAllocs, canaries(g), deadline})
	}
	c.table("Task Group|Progress|Desired|Placed|Healthy|Unhealthy|Canaries|Deadline", groups)
	waiting := slices.DeleteFunc(slices.Clone(p.allocs), func(a *api.AllocationListStub) bool { return health(a) == "healthy" })
	if len(waiting) == 0 {
		return
	}
	c.Printf("\n")
	c.table("Allocation|Name|Node|State|Latest Event", each(waiting[:min(len(waiting), maxWaiting)], func(a *api.AllocationListStub) row {
		return row{c.id(a.ID), a.Name, a.NodeName, health(a), latestEvent(a)}
	}))
	if len(waiting) > maxWaiting {
		c.Printf("and %d more\n", len(waiting)-maxWaiting)
	}
}

// bar draws a group's healthy (#), other placed (-) and missing allocations.
func bar(g *api.DeploymentState) string {
	const width = 20
	part := func(n int) int { return min(width, width*n/max(g.DesiredTotal, 1)) }
	healthy := part(g.HealthyAllocs)
	return fmt.Sprintf("[%-*s]", width, strings.Repeat("#", healthy)+strings.Repeat("-", max(part(g.PlacedAllocs)-healthy, 0)))
}

func canaries(g *api.DeploymentState) string {
	switch {
	case g.DesiredCanaries == 0:
		return "-"
	case g.Promoted:
		return "promoted"
	}
	return fmt.Sprintf("%d/%d", len(g.PlacedCanaries), g.DesiredCanaries)
}

// health returns the deployment's health status of an allocation or, until there is one, its client status.
func health(a *api.AllocationListStub) string {
	switch healthy := value(a.DeploymentStatus).Healthy; {
	case healthy == nil:
		return a.ClientStatus
	case *healthy:
		return "healthy"
	}
	return "unhealthy"
}

func latestEvent(a *api.AllocationListStub) string {
	text := "no events yet"
	at := int64(0)
	for task, state := range sorted(a.TaskStates) {
		for _, event := range state.Events {
			if event.Time >= at {
				text = fmt.Sprintf("%s: %s - %s", task, event.Type, eventText(event))
				at = event.Time
			}
		}
	}
	return text
}

// A screen is the last lines of a terminal, which each draw replaces.
type screen struct {
	call  *call
	lines int
}

// draw shows as much of what paint prints as fits in height, since the cursor cannot go back above the top.
func (s *screen) draw(height int, paint func(*call)) {
	var frame strings.Builder
	paint(&call{Call: &command.Call{Terminal: command.Terminal{Stdout: &frame}}, verbose: s.call.verbose})
	lines := slices.Collect(strings.Lines(frame.String()))
	if height > 1 {
		lines = lines[:min(len(lines), height-1)]
	}
	const up, eraseBelow, wrapOff, wrapOn = "\x1b[%dA", "\x1b[J", "\x1b[?7l", "\x1b[?7h"
	var text string
	if s.lines > 0 {
		text = "\r" + fmt.Sprintf(up, s.lines) + eraseBelow
	}
	if len(lines) > 0 { // without wrapping, a line takes one row whatever its width
		text += wrapOff + strings.Join(lines, "") + wrapOn
	}
	fmt.Fprint(s.call.Stdout, text)
	s.lines = len(lines)
}
