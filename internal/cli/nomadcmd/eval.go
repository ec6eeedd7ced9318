package nomadcmd

import (
	"errors"
	"fmt"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var evalCommand = &command.Command{
	Name:    "eval",
	Summary: "Look at the scheduler's evaluations",
	Sub: []*command.Command{
		{
			Name:     "list",
			Summary:  "List evaluations",
			Examples: []string{"-job shop -status blocked"},
			Reach:    command.Scheduler,
			Setup: withFlags(verbose|formats|paged, func(f *command.Flags) action {
				job := f.String("job", "", "List only those of the job with this `ID`")
				status := f.String("status", "", "List only those with this `status`")
				return func(c *call) error {
					c.page.Params = map[string]string{"job": *job, "status": *status}
					return evalView(c).list(c, c.api.Evaluations().List)
				}
			}),
		},
		{
			Name:     "status",
			Args:     "EVALUATION",
			Summary:  "Describe an evaluation, with why it could not place something",
			Examples: []string{"9c1e"},
			Reach:    command.Scheduler,
			Setup: withFlags(verbose|formats, func(f *command.Flags) action {
				monitor := f.Bool("monitor", false, "Follow the evaluation, and then its deployment")
				return func(c *call) error {
					if err := exclusive(f, "monitor", "json", "t"); err != nil {
						return err
					}
					if !*monitor {
						return printEval(c)
					}
					id, err := c.evalID(c.Arg(0))
					if err != nil {
						return err
					}
					return c.followOutcome(id)
				}
			}),
		},
		{
			Name:     "delete",
			Args:     "[EVALUATION]",
			Summary:  "Delete evaluations, while the scheduler is paused",
			Examples: []string{`-filter 'Status == "pending"' -yes`},
			Reach:    command.Scheduler,
			Setup:    withFlags(confirms, deleteEvals),
		},
	},
}

func evalView(c *call) view[*api.Evaluation] {
	return view[*api.Evaluation]{
		empty:  "No evals found",
		header: "ID|Priority|Triggered By|Job ID|Namespace|Node ID|Status|Placement Failures",
		row: func(e *api.Evaluation) row {
			return row{c.id(e.ID), e.Priority, e.TriggeredBy, e.JobID, e.Namespace, c.id(e.NodeID), e.Status, len(e.FailedTGAllocs) > 0}
		},
	}
}

func printEval(c *call) error {
	id, err := c.evalID(c.Arg(0))
	if err != nil {
		return err
	}
	e, _, err := c.api.Evaluations().Info(id, &api.QueryOptions{Params: map[string]string{"related": "true"}})
	if err != nil || c.formatted() {
		return show(c, e, err, nil)
	}
	c.fields(
		"ID", c.id(e.ID),
		"Create Time", c.age(e.CreateTime),
		"Modify Time", c.age(e.ModifyTime),
		"Status", e.Status,
		"Status Description", e.StatusDescription,
		"Type", e.Type,
		"TriggeredBy", e.TriggeredBy,
		"Job ID", e.JobID,
		"Namespace", e.Namespace,
		"Node ID", c.id(e.NodeID),
		"Priority", e.Priority,
		"Placement Failures", len(e.FailedTGAllocs) > 0,
		"Wait Until", e.WaitUntil,
		"Previous Eval", c.id(e.PreviousEval),
		"Next Eval", c.id(e.NextEval),
		"Blocked Eval", c.id(e.BlockedEval),
	)
	if len(e.RelatedEvals) > 0 {
		c.heading("Related Evaluations")
		c.table("ID|Priority|Triggered By|Node ID|Status|Description", each(e.RelatedEvals, func(e *api.EvaluationStub) row {
			return row{c.id(e.ID), e.Priority, e.TriggeredBy, c.id(e.NodeID), e.Status, e.StatusDescription}
		}))
	}
	allocs, _, err := c.api.Evaluations().Allocations(id, nil)
	if len(allocs) > 0 {
		c.heading("Placed Allocations")
		allocView(c).print(c, allocs)
	}
	if len(e.FailedTGAllocs) > 0 {
		c.heading("Failed Placements")
		c.printFailures("", e.FailedTGAllocs)
	}
	return err
}

func deleteEvals(f *command.Flags) action {
	var request api.EvalDeleteRequest
	f.StringVar(&request.Filter, "filter", "", "Delete every evaluation that matches this `expression`")
	return func(c *call) error {
		if (request.Filter == "") == (c.Arg(0) == "") {
			return errors.New("give either an evaluation's ID or -filter")
		}
		if request.Filter == "" {
			id, err := c.evalID(c.Arg(0))
			if err != nil {
				return err
			}
			request.EvalIDs = []string{id}
		} else if err := c.confirm("Delete every evaluation that matches %q?", request.Filter); err != nil {
			return err
		}
		reply, _, err := c.api.Evaluations().DeleteOpts(&request, nil)
		if err != nil {
			return fmt.Errorf("delete evaluations: %w", err)
		}
		c.Printf("Successfully deleted %d evaluation(s)\n", reply.Count)
		return nil
	}
}
