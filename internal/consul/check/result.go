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
	if r.Output = strings.ToValidUTF8(r.Output, "?"); len(r.Output) > limit {
		r.Output = strings.Clone(strings.ToValidUTF8(r.Output[:limit], ""))
	}
	return r
}

// Expired returns the result of a TTL check that has heard nothing since r.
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

// A Target is what an alias check mirrors.
type Target struct {
	Exists bool
	Checks []*catalog.Check // of the node and of the aliased instance
}

// Mirror returns the result of the alias check d. Its output repeats nothing of
// the target's checks, which the readers of d may have no right to see.
func (d *Definition) Mirror(target Target) Result {
	if !target.Exists {
		return Failure("The aliased node or service is not registered")
	}
	status := catalog.Passing
	for _, c := range target.Checks {
		// An alias that counted itself, or its like on the node, could never recover.
		if c.Type != string(Alias) || c.ServiceID != "" && c.CheckID != d.ID {
			status = status.Worse(c.Status)
		}
	}
	return Result{status, "The aliased node or service is " + string(status)}
}

// A head keeps the start of what is written to it.
type head struct {
	limit int
	text  []byte
}

func (h *head) Write(p []byte) (int, error) {
	h.text = append(h.text, p[:min(len(p), h.limit-len(h.text))]...)
	return len(p), nil
}
