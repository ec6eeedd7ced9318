package demand

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions"
)

// A Request is a call of one operation.
type Request struct {
	Operation
	values map[string]string // of the wildcards
}

// ErrNoRoute means that no operation of the API fits.
var ErrNoRoute = errors.New("there is no such route")

// Find returns the request that a method and URL make on one API.
func Find(table []Operation, nomad bool, method, target string) (Request, error) {
	u, err := url.Parse(target)
	if err != nil {
		return Request{}, errors.New("the request's URL is not valid") // which may hold a token
	}
	method = strings.ToUpper(method)
	if nomad && method == http.MethodPost {
		method = http.MethodPut
	}
	var best Request
	var closest string
	for _, op := range table {
		rt := route.Route{Pattern: op.Pattern}
		own, pattern, flag := rt.Parts()
		if op.Nomad != nomad || own != method || !route.HasFlag(u.Query(), flag) {
			continue
		}
		if values, fit := match(pattern, "/"+strings.TrimPrefix(u.EscapedPath(), "/")); fit > closest {
			best = Request{op, values}
			closest = fit
		}
	}
	if closest == "" {
		return best, fmt.Errorf("%s %.200s: %w", method, u.Path, ErrNoRoute)
	}
	if namespace := cmp.Or(u.Query().Get("namespace"), wire.DefaultNamespace); namespace != "*" {
		best.values[route.Namespace] = namespace
	}
	return best, nil
}

// match returns the wildcards' values, and a fit that sorts later the more literal the pattern is; or no fit.
func match(pattern, path string) (values map[string]string, fit string) {
	values = map[string]string{}
	parts := strings.Split(strings.TrimSuffix(pattern, "{$}"), "/")
	segments := strings.Split(path, "/")
	for i, part := range parts {
		if i == len(segments) {
			return nil, ""
		}
		if name, ok := strings.CutSuffix(part, "...}"); ok {
			values[name+"}"], _ = url.PathUnescape(strings.Join(segments[i:], "/"))
			return values, fit + "0"
		}
		switch segment, _ := url.PathUnescape(segments[i]); {
		case strings.HasPrefix(part, "{") && segment != "":
			values[part] = segment
			fit += "1"
		case part == segment:
			fit += "2"
		default:
			return nil, ""
		}
	}
	if len(segments) > len(parts) {
		return nil, ""
	}
	return values, fit
}

// An Outcome is what ACLs would make of a request.
type Outcome string

// The outcomes, from best to worst.
const (
	Allowed   Outcome = "allowed"
	Shortened Outcome = "shortened" // rows may be hidden
	Depends   Outcome = "depends"   // on what the URL does not tell
	Denied    Outcome = "denied"    // refused, or shown nothing
)

// An Extent is on how many of the names in question a permission is held.
type Extent string

// The extents.
const (
	All  Extent = "all"
	Some Extent = "some"
	None Extent = "none"
)

// A Finding is how one demand is met. Its Evaluation is for all of the names if Held is Some.
type Finding struct {
	Role Role
	Or   []acl.Permission `json:",omitempty"` // other permissions that would do as well
	Held Extent
	analysis.Evaluation
}

// A Prediction is what ACLs would make of a request, and why.
type Prediction struct {
	Route   string
	Outcome Outcome
	Allowed bool
	Public  string `json:",omitempty"`
	Checks  []Finding
}

// An Evaluator decides needs for one caller.
type Evaluator func(acl.Need) (analysis.Evaluation, error)

// Predict evaluates each demand of r. given has, by resource, names that the URL does not tell.
func (r Request) Predict(evaluator Evaluator, given map[acl.Resource]string) (Prediction, error) {
	p := Prediction{Route: strings.ReplaceAll(r.Pattern, "...", ""), Public: r.Public, Checks: []Finding{}}
	for _, d := range r.Demands {
		best := Finding{}
		for _, permission := range d.AnyOf {
			f, err := r.evaluate(evaluator, d, permission, given)
			if err != nil {
				return p, err
			}
			if best.Held == "" || best.Held != All && f.Held != None && f.Held != best.Held {
				best = f
			}
		}
		if r.Nomad {
			best.Evaluation = decisions.Reword(wire.Nomad, best.Evaluation)
		}
		best.Role = d.Role
		best.Or = slices.DeleteFunc(slices.Clone(d.AnyOf), func(other acl.Permission) bool { return other == best.Permission })
		p.Checks = append(p.Checks, best)
	}
	p.Outcome = outcome(p.Checks)
	p.Allowed = p.Outcome == Allowed
	return p, nil
}

func (r Request) evaluate(evaluator Evaluator, d Demand, permission acl.Permission, given map[acl.Resource]string) (Finding, error) {
	resource := permission.Resource()
	name, known := r.values[d.Name]
	if resource == acl.NomadVariables {
		name = cmp.Or(name, given[acl.NomadNamespace], "*")
		known = d.Path != ""
	} else if !known {
		name, known = given[resource]
	}
	need := acl.Need{Permission: permission, Name: name, Path: r.values[d.Path], Scope: d.Scope}
	if !known && resource.Named() {
		need.Scope = acl.Tree
	}
	whole, err := evaluator(need)
	if whole.Allowed || err != nil {
		return Finding{Held: All, Evaluation: whole}, err
	}
	if need.Scope != acl.Tree || known && d.Role == Required {
		return Finding{Held: None, Evaluation: whole}, nil
	}
	need.Scope = acl.Somewhere
	part, err := evaluator(need)
	if part.Allowed {
		return Finding{Held: Some, Evaluation: whole}, err
	}
	return Finding{Held: None, Evaluation: part}, err
}

func outcome(checks []Finding) Outcome {
	has := func(role Role, extents ...Extent) bool {
		return slices.ContainsFunc(checks, func(f Finding) bool { return f.Role == role && slices.Contains(extents, f.Held) })
	}
	required := has(Required, All, Some)
	rows := has(FiltersRows, All, Some, None)
	switch {
	case has(Required, None), !required && (rows || has(Conditional, None)) && !has(FiltersRows, All, Some) && (rows || !has(Conditional, All, Some)):
		return Denied
	case has(Required, Some), !required && !rows && has(Conditional, Some, None):
		return Depends
	case has(FiltersRows, Some, None):
		return Shortened
	}
	return Allowed
}
