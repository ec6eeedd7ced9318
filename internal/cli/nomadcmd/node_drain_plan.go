package nomadcmd

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"muster/internal/cli/command"
	"muster/internal/nomad/nodeapi"
	"muster/internal/ops/why"
)

// exitStranded is the exit code of a dry run in which an allocation has nowhere to go.
const exitStranded = 2

// planDrain prints what a drain would do.
func (c *call) planDrain(id string, ignoreSystem bool) error {
	var plan nodeapi.DrainPlan
	query := url.Values{"ignore_system": {strconv.FormatBool(ignoreSystem)}}
	if _, err := c.api.Raw().Query(nodeapi.DrainPlanPath+url.PathEscape(id)+"?"+query.Encode(), &plan, nil); err != nil {
		return fmt.Errorf("plan the drain, which takes servers of Muster 0.2 or later: %w", err)
	}
	if len(plan.Allocations) > 0 {
		c.table("ID|Name|Namespace|Outcome", each(plan.Allocations, func(a nodeapi.DrainedAlloc) row { return row{c.id(a.ID), a.Name, a.Namespace, describeOutcome(a)} }))
		c.Printf("\n")
	}
	stranded := slices.DeleteFunc(plan.Allocations, func(a nodeapi.DrainedAlloc) bool { return a.Outcome != nodeapi.DrainStrands })
	c.printStranded(stranded)
	for _, gap := range plan.NotChecked {
		c.Printf("not checked: %s: %s\n", gap.Part, gap.Reason)
	}
	if plan.Hidden > 0 {
		c.Printf("Not shown: %s in namespaces where the token lacks read-job, of which %d would have nowhere to go.\n", why.Count(plan.Hidden, "allocation"), plan.HiddenStranded)
	}
	if total := len(stranded) + plan.HiddenStranded; total > 0 {
		c.Printf("%s would have nowhere to go. Nothing was changed.\n", why.Count(total, "allocation"))
		return &command.Failure{Code: exitStranded}
	}
	c.Printf("All that would move has somewhere to go. Nothing was changed.\n")
	return nil
}

func describeOutcome(a nodeapi.DrainedAlloc) string {
	switch {
	case a.Outcome == nodeapi.DrainStrands:
		return "has nowhere to go"
	case a.Outcome == nodeapi.DrainFinishes:
		return "runs until it ends, or until the deadline"
	case a.Evicts > 0:
		return fmt.Sprintf("moves, and preempts %s on %s", why.Count(a.Evicts, "allocation"), a.Target)
	case a.Outcome == nodeapi.DrainMoves:
		return "moves; " + a.Target + " has room"
	}
	return string(a.Outcome)
}

// printStranded gives the findings once for each run of allocations that share them.
func (c *call) printStranded(stranded []nodeapi.DrainedAlloc) {
	var names []string
	for i, a := range stranded {
		names = append(names, a.Name)
		if i+1 < len(stranded) && fmt.Sprint(stranded[i+1].Findings) == fmt.Sprint(a.Findings) {
			continue
		}
		c.Printf("%s:\n", why.List(names))
		names = nil
		for _, f := range a.Findings {
			c.Printf("  %s: %s\n", f.Cause, f.Problem)
			for _, line := range f.Evidence {
				c.Printf("      %s\n", line)
			}
			c.Printf("    fix: %s\n", f.Fix)
		}
		c.Printf("\n")
	}
}
