package nomadcmd

import (
	"fmt"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var jobPlan = &command.Command{
	Name:    "plan",
	Args:    "FILE",
	Summary: "Show what submitting a job would change",
	Help: `Exits with 0 if no allocation would be made or stopped, 1 if some would, and
255 on an error.`,
	Examples:  []string{"shop.nomad.hcl"},
	Reach:     command.Scheduler,
	ErrorCode: 255,
	Setup:     withFlags(verbose, planJob),
}

func planJob(f *command.Flags) action {
	file := declareJobFile(f)
	diff := f.Bool("diff", true, "Show how the job differs from the one that runs")
	return func(c *call) error {
		job, _, err := file.read(c)
		if err != nil {
			return err
		}
		plan, _, err := c.api.Jobs().Plan(job, *diff, nil)
		if err != nil {
			return err
		}
		if plan.Diff != nil {
			c.printDiff(plan.Diff)
			c.Printf("\n")
		}
		c.Printf("Scheduler dry-run:\n")
		if len(plan.FailedTGAllocs) == 0 {
			c.Printf("- All tasks successfully allocated.\n")
		} else {
			c.Printf("- WARNING: Failed to place all allocations.\n")
			c.printFailures("  ", plan.FailedTGAllocs)
		}
		if plan.NextPeriodicLaunch.Unix() > 0 {
			c.Printf("- If submitted now, next periodic launch would be at %s.\n", cell(plan.NextPeriodicLaunch))
		}
		if preempted := value(plan.Annotations).PreemptedAllocs; len(preempted) > 0 {
			c.heading("Preemptions:")
			c.table("Alloc ID|Job ID|Task Group", each(preempted, func(a *api.AllocationListStub) row { return row{a.ID, a.JobID, a.TaskGroup} }))
		}
		c.warn(plan.Warnings)
		var variables string
		for _, pair := range *file.vars {
			name, _, _ := strings.Cut(pair, "=") // The value may be a secret.
			variables += "-var " + name + "=... "
		}
		for _, path := range *file.varFiles {
			variables += "-var-file " + path + " "
		}
		c.Printf("\nJob Modify Index: %d\nTo submit it only if nobody has changed the job since this plan:\n\n", plan.JobModifyIndex)
		c.Printf("%s job run -check-index %d %s%s\n", c.Program, plan.JobModifyIndex, variables, c.Arg(0))
		for _, u := range value(plan.Annotations).DesiredTGUpdates {
			if u.Place+u.Stop+u.Migrate+u.DestructiveUpdate+u.Canary > 0 {
				return &command.Failure{Code: 1}
			}
		}
		return nil
	}
}

// The types of a difference.
const (
	added     = "Added"
	deleted   = "Deleted"
	edited    = "Edited"
	unchanged = "None"
)

var markers = map[string]string{added: "+ ", deleted: "- ", edited: "+/- "}

// printDiff prints a job's differences. What is added or deleted whole is only named, unless the call is verbose.
func (c *call) printDiff(job *api.JobDiff) {
	detail := func(indent, kind string, fields []*api.FieldDiff, objects []*api.ObjectDiff) {
		if kind == edited || c.verbose && kind != unchanged {
			c.printMembers(indent, fields, objects)
		}
	}
	c.Printf("%sJob: %q\n", markers[job.Type], job.ID)
	detail("", job.Type, job.Fields, job.Objects)
	for _, group := range job.TaskGroups {
		var updates []string
		for kind, count := range sorted(group.Updates) {
			updates = append(updates, fmt.Sprint(count, " ", kind))
		}
		c.Printf("%sTask Group: %q%s\n", markers[group.Type], group.Name, remarks(updates))
		detail("  ", group.Type, group.Fields, group.Objects)
		for _, task := range group.Tasks {
			c.Printf("  %sTask: %q%s\n", markers[task.Type], task.Name, remarks(task.Annotations))
			detail("    ", task.Type, task.Fields, task.Objects)
		}
	}
}

func (c *call) printMembers(indent string, fields []*api.FieldDiff, objects []*api.ObjectDiff) {
	var nameWidth, markWidth int
	for _, field := range fields {
		nameWidth = max(nameWidth, len(field.Name)+1)
		markWidth = max(markWidth, len(markers[field.Type]))
	}
	for _, field := range fields {
		change := fmt.Sprintf("%q", field.New)
		switch field.Type {
		case edited:
			change = fmt.Sprintf("%q => %q", field.Old, field.New)
		case deleted:
			change = fmt.Sprintf("%q", field.Old)
		}
		c.Printf("%s%-*s%-*s %s%s\n", indent, markWidth, markers[field.Type], nameWidth, field.Name+":", change, remarks(field.Annotations))
	}
	for _, object := range objects {
		c.Printf("%s%s%s {\n", indent, markers[object.Type], object.Name)
		c.printMembers(indent+"  ", object.Fields, object.Objects)
		c.Printf("%s%*s}\n", indent, len(markers[object.Type]), "")
	}
}

func remarks(texts []string) string {
	if len(texts) == 0 {
		return ""
	}
	return " (" + strings.Join(texts, ", ") + ")"
}

// printFailures says why groups could not be placed, in the words that scripts look for.
func (c *call) printFailures(indent string, failures map[string]*api.AllocationMetric) {
	for group, m := range sorted(failures) {
		count, plural := m.CoalescedFailures+1, "s"
		if count == 1 {
			plural = ""
		}
		c.Printf("%sTask Group %q (failed to place %d allocation%s):\n", indent, group, count, plural)
		reason := func(format string, args ...any) { c.Printf(indent+"  * "+format+"\n", args...) }
		counts := func(format string, by map[string]int) {
			for name, nodes := range sorted(by) {
				reason(format, name, nodes)
			}
		}
		if m.NodesEvaluated == 0 {
			reason("No nodes were eligible for evaluation")
		}
		for datacenter, nodes := range sorted(m.NodesAvailable) {
			if nodes == 0 {
				reason("No nodes are available in datacenter %q", datacenter)
			}
		}
		counts("Class %q: %d nodes excluded by filter", m.ClassFiltered)
		counts("Constraint %q: %d nodes excluded by filter", m.ConstraintFiltered)
		if m.NodesExhausted > 0 {
			reason("Resources exhausted on %d nodes", m.NodesExhausted)
		}
		counts("Class %q exhausted on %d nodes", m.ClassExhausted)
		counts("Dimension %q exhausted on %d nodes", m.DimensionExhausted)
	}
}
