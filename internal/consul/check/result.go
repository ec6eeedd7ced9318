package check

import (
	"fmt"
	"strings"

	"muster/internal/consul/catalog"
)

// A Result is what a check last found.
type Result struct {
	Status catalog.Status
	Output string
}

// Failure is a critical Result.
func Failure(format string, args ...any) Result {
	return Result{catalog.Critical, fmt.Sprintf(format, args...)}
}

// Clip returns r with valid text of at most limit bytes as its output.
func (r Result) Clip(limit int) Result {
	r.Output = strings.ToValidUTF8(r.Output, "?")
	if len(r.Output) > limit {
		r.Output = strings.Clone(strings.ToValidUTF8(r.Output[:limit], ""))
	}
	return r
}

// Expired returns the result of a TTL check that has had no update since r.
func (r Result) Expired() Result {
	const expired = "TTL expired"
	switch {
	case r.Output == "":
		return Failure(expired)
	case strings.HasPrefix(r.Output, expired):
		return Failure("%s", r.Output)
	}
	return Failure("%s (last output before timeout follows): %s", expired, r.Output)
}

// A Target is the node or instance whose health an alias check reports.
type Target struct {
	Exists bool
	Checks []*catalog.Check // of the node and of the aliased instance
}

// AliasResult returns the result of the alias check d. Its output repeats nothing of
// the target's checks, which the readers of d may have no right to see.
func (d *Definition) AliasResult(target Target) Result {
	if !target.Exists {
		return Failure("The aliased node or service is not registered")
	}
	status := catalog.Passing
	for _, c := range target.Checks {
		// An alias check that counted itself, or an alias check of the node, could never recover.
		if c.Type != string(Alias) || c.ServiceID != "" && c.CheckID != d.ID {
			status = status.Worse(c.Status)
		}
	}
	return Result{status, "The aliased node or service is " + string(status)}
}
