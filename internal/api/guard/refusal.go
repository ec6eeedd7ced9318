package guard

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/wire"
)

// A Refusal is a 403 with its explanation. It tells the caller only what
// follows from its own request and its own rules.
type Refusal struct {
	Needs    []acl.Need
	Decision string
	caller   Caller
	api      wire.API
}

func (g *Guard) refuse(missing []acl.Need) *Refusal {
	var permissions []acl.Permission
	var restated []acl.Need
	for _, need := range missing {
		permissions = append(permissions, need.Permission)
		restated = append(restated, g.Caller.Authorizer.Restate(need))
	}
	f := &Refusal{Needs: missing, caller: g.Caller, api: g.op.API}
	told := strings.TrimSuffix(f.Error(), "\ndecision: ")
	f.Decision = g.op.Recorder.Record(g.denial(Refused, restated, told))
	g.request.Explain(f.Decision, permissions)
	return f
}

// List returns the permissions' names, each once, with commas between them.
func List(permissions []acl.Permission) string {
	var names []string
	for _, permission := range permissions {
		if !slices.Contains(names, string(permission)) {
			names = append(names, string(permission))
		}
	}
	return strings.Join(names, ", ")
}

// Of returns the part of the refusal that concerns needs, or nil if none does.
func (f *Refusal) Of(needs []acl.Need) *Refusal {
	part := *f
	part.Needs = slices.DeleteFunc(slices.Clone(f.Needs), func(need acl.Need) bool { return !slices.Contains(needs, need) })
	if len(part.Needs) == 0 {
		return nil
	}
	return &part
}

// Error words the refusal. Its first line is Consul's, and for the anonymous
// token there is no other, because clients pin that text whole.
func (f *Refusal) Error() string {
	if f.caller.Anonymous {
		return "Permission denied: anonymous token lacks permission " + f.name(f.Needs[0]) +
			". The anonymous token is used implicitly when a request does not specify a token."
	}
	var parts []string
	for _, need := range f.Needs {
		because, fix, where := f.explain(need)
		part := fmt.Sprintf("lacks permission %s\nbecause: %s\nto allow: %s\n", f.name(need), because, fix)
		if where != "" {
			part += "add to: " + where + "\n"
		}
		if !slices.Contains(parts, part) { // hidden names read alike, and their number is hidden too
			parts = append(parts, part)
		}
	}
	text := fmt.Sprintf("Permission denied: token with AccessorID '%s' %s", f.caller.Accessor, strings.Join(parts, "also "))
	if f.caller.Slot != "" {
		text += fmt.Sprintf("token: the request carried none, so the agent used the one in its %s slot\n", f.caller.Slot)
	}
	return text + "decision: " + f.Decision
}

// hides reports whether need's name came from a row that the caller may not read.
func (f *Refusal) hides(need acl.Need) bool {
	resource, _ := need.Permission.Split()
	reading := resource.To(acl.Read)
	if resource == acl.NomadNamespace {
		reading = resource.To(acl.Anything)
	}
	return need.Stored && !f.caller.Authorizer.Allows(acl.Need{Permission: reading, Name: need.Name, Sidecar: need.Sidecar})
}

func (f *Refusal) name(need acl.Need) string {
	if f.hides(need) {
		return "'" + string(need.Permission) + "'"
	}
	return f.caller.Authorizer.Restate(need).String()
}

func (f *Refusal) explain(need acl.Need) (because, fix, where string) {
	lookUp := f.api.Dialect().DecisionReader + " can look up this decision, which names the rule"
	switch {
	case f.hides(need):
		return "the request touches a stored entry whose name the token may not read", lookUp, ""
	case f.caller.Slot != "": // whoever sent no token is shown no token's rules
		plain := f.caller.Authorizer.PlainFix(f.caller.Authorizer.Restate(need))
		return "the rules of the agent's " + f.caller.Slot + " token do not grant it; " + lookUp, plain.String(), plain.Where()
	}
	if because, fix, only := f.api.ManagementOnly(need.Permission); only {
		return because, fix, ""
	}
	e := f.caller.Authorizer.Explain(need)
	return e.Because, e.Fix.String(), e.Fix.Where()
}

// ExplainRefusal returns what a refusal of need would tell the caller, and records nothing.
func (g *Guard) ExplainRefusal(need acl.Need) (because, fix, where string) {
	if g.Caller.Anonymous || g.Caller.Slot != "" {
		plain := g.Caller.Authorizer.PlainFix(need)
		return "the request carried no token", plain.String(), plain.Where()
	}
	return (&Refusal{caller: g.Caller, api: g.op.API}).explain(need)
}

// RecordRefusedLogin puts the request in the decision log, and returns the decision's ID. reason must hold no secret.
func (g *Guard) RecordRefusedLogin(reason string) string {
	decision := g.op.Recorder.Record(Denial{API: g.op.API, Effect: LoginRefused, Request: g.request.Describe(), Reason: reason})
	g.request.Explain(decision, nil)
	return decision
}
