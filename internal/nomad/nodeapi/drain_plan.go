package nodeapi

import "muster/internal/ops/why"

// DrainPlanPath is followed by a node's ID.
const DrainPlanPath = "/v1/muster/node-drain-plan/"

// A DrainPlan says what a drain of a node would do now.
type DrainPlan struct {
	Allocations []DrainedAlloc
	// Hidden counts the allocations in namespaces that the caller may not read, and HiddenStranded those of them with nowhere to go.
	Hidden, HiddenStranded int
	NotChecked             []why.Gap
}

// A DrainOutcome is what a drain does to one allocation.
type DrainOutcome string

// The outcomes.
const (
	DrainMoves    DrainOutcome = "moves"
	DrainStrands  DrainOutcome = "stranded" // it is stopped, and no node has room for its replacement
	DrainStops    DrainOutcome = "stops"    // and is not meant to run elsewhere
	DrainStays    DrainOutcome = "stays"
	DrainFinishes DrainOutcome = "finishes" // batch work, which the deadline stops
)

// A DrainedAlloc is an allocation on the node, with its outcome.
type DrainedAlloc struct {
	ID, Name, Namespace string
	Outcome             DrainOutcome
	// Target names a node with room for it, and Evicts counts the allocations that it would preempt there.
	Target string `json:",omitempty"`
	Evicts int    `json:",omitempty"`
	// Findings say why it is stranded.
	Findings []why.Finding `json:",omitempty"`
}
