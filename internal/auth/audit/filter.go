package audit

import (
	"slices"
	"strings"

	"github.com/ryanuber/go-glob"

	"muster/internal/api/route"
)

// A Filter keeps out of the log the requests that match one of its Endpoints and one of its Operations.
type Filter struct {
	// Endpoints are paths, in which * stands for any text.
	Endpoints []string
	// Operations are HTTP methods in any letter case, or *.
	Operations []string
}

func (f Filter) matches(a route.AuditEvent) bool {
	return slices.ContainsFunc(f.Operations, func(method string) bool { return method == "*" || strings.EqualFold(method, a.Method) }) &&
		slices.ContainsFunc(f.Endpoints, func(pattern string) bool { return glob.Glob(pattern, a.Path) })
}
