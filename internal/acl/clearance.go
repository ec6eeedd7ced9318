package acl

import (
	"fmt"
	"slices"
)

// A Clearance travels inside a command, and lists the needs that were checked for its sender.
// What a command needs can depend on stored rows, which may change between the check
// and the write. So Apply works the needs out again and calls Cover.
type Clearance struct {
	All   bool   `json:",omitempty"` // housekeeping, or ACLs are off
	Needs []Need `json:",omitempty"`
}

// Housekeeping is the clearance of commands that the leader issues for itself.
var Housekeeping = Clearance{All: true}

// Cover returns an *UncheckedError if any of needs is not in c.
func (c Clearance) Cover(needs ...Need) error {
	var missing []Need
	for _, need := range needs {
		if !c.All && !slices.Contains(c.Needs, need) && !slices.Contains(c.Needs, need.byName()) {
			missing = append(missing, need)
		}
	}
	if missing != nil {
		return &UncheckedError{missing}
	}
	return nil
}

// byName returns a need that implies n, and that does not use the sidecar rule.
// Older entries in the Raft log have their clearances in that form, and must replay with the same result.
func (n Need) byName() Need {
	n.Sidecar = false
	n.Stored = n.Stored && n.Scope != AnyCase
	return n
}

// An UncheckedError means that a command changed nothing, because it turned out
// to have needs that nobody had checked.
type UncheckedError struct{ Needs []Need }

func (e *UncheckedError) Error() string {
	return fmt.Sprintf("the rows changed during the request, and %d more permissions need checking", len(e.Needs))
}
