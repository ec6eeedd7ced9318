package route

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
)

// Headers that carry an explanation.
const (
	DecisionHeader = "X-Muster-Decision"
	MissingHeader  = "X-Muster-Missing-Permission"
	WarningHeader  = "X-Muster-Warning"
	FilteredHeader = "X-Consul-Results-Filtered-By-ACLs"
	// NomadFilteredHeader is FilteredHeader on the Nomad API.
	NomadFilteredHeader = "X-Nomad-Results-Filtered-By-ACLs"
)

// A Refusal is a 403 with its explanation. It tells the caller only what
// follows from its own request and its own rules.
type Refusal struct {
	Needs    []acl.Need
	Decision string
	caller   Caller
	api      API
}

func (r *Request) refuse(missing []acl.Need) *Refusal {
	var permissions []acl.Permission
	var restated []acl.Need
	for _, need := range missing {
		permissions = append(permissions, need.Permission)
		restated = append(restated, r.Caller.Authorizer.Restate(need))
	}
	f := &Refusal{Needs: missing, caller: r.Caller, api: r.API()}
	told := strings.TrimSuffix(f.Error(), "\ndecision: ")
	f.Decision = r.router.config.Recorder.Record(Denial{API: r.API(), Effect: Refused, Caller: r.Caller, Request: r.describe(), Needs: restated, Told: told})
	r.announce(f.Decision, permissions)
	return f
}

func (r *Request) announce(decision string, missing []acl.Permission) {
	r.w.Header().Set(DecisionHeader, decision)
	if len(missing) > 0 {
		r.w.Header().Set(MissingHeader, spell(missing))
	}
}

func spell(missing []acl.Permission) string {
	var names []string
	for _, permission := range missing {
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
	lookUp := "a token with acl:read can look up this decision, which names the rule"
	if f.api == Nomad {
		lookUp = "a management token can look up this decision, which names the rule"
	}
	switch {
	case f.hides(need):
		return "the request touches a stored entry whose name the token may not read", lookUp, ""
	case f.caller.Slot != "": // whoever sent no token is shown no token's rules
		plain := f.caller.Authorizer.PlainFix(f.caller.Authorizer.Restate(need))
		return "the rules of the agent's " + f.caller.Slot + " token do not grant it; " + lookUp, plain.String(), plain.Where()
	}
	if because, fix, only := f.api.ManagersOnly(need.Permission); only {
		return because, fix, ""
	}
	e := f.caller.Authorizer.Explain(need)
	return e.Because, e.Fix.String(), e.Fix.Where()
}

// Foretell returns what a refusal of need would tell the caller, and records nothing.
func (r *Request) Foretell(need acl.Need) (because, fix, where string) {
	if r.Caller.Anonymous || r.Caller.Slot != "" {
		plain := r.Caller.Authorizer.PlainFix(need)
		return "the request carried no token", plain.String(), plain.Where()
	}
	return (&Refusal{caller: r.Caller, api: r.API()}).explain(need)
}

// reportHidden records a shortened list, and tells a caller that has a token.
func (r *Request) reportHidden(v *view) {
	if len(v.hidden) == 0 {
		return
	}
	denial := Denial{API: r.API(), Effect: Filtered, Caller: r.Caller, Request: r.describe(), Needs: v.hidden}
	if r.Caller.Anonymous {
		r.router.config.Recorder.Record(denial)
		return
	}
	// Naming only the checks that the hidden rows failed would say something
	// about their names. So name each one that the caller's rules let fail.
	var missing []acl.Permission
	for _, permission := range r.route.Filters {
		if v.only != nil && !slices.Contains(v.only, permission) {
			continue
		}
		settled := slices.Contains(v.named, permission) || r.Caller.Authorizer.Allows(permission.Over(acl.Tree, ""))
		if !settled || slices.Contains(v.failed, permission) {
			missing = append(missing, permission)
		}
	}
	r.w.Header().Set(r.dialect().filtered, "true")
	denial.Told = "ACLs may have hidden some results\nmissing permission: " + spell(missing)
	r.announce(r.router.config.Recorder.Record(denial), missing)
}

func (r *Request) reportUnknown(unknown *UnknownTokenError) {
	var missing []acl.Permission
	if r.route != nil {
		missing = r.route.Permissions()
	}
	r.announce(r.router.config.Recorder.Record(unknown.Denial(r.describe())), missing)
}

// RecordRefusedLogin puts the request in the decision log, and returns the decision's ID. reason must hold no secret.
func (r *Request) RecordRefusedLogin(reason string) string {
	decision := r.router.config.Recorder.Record(Denial{API: r.API(), Effect: LoginRefused, Request: r.describe(), Reason: reason})
	r.announce(decision, nil)
	return decision
}

// Denial describes a request that failed with e.
func (e *UnknownTokenError) Denial(request string) Denial {
	return Denial{Effect: UnknownToken, Caller: Caller{Accessor: e.Accessor, Slot: e.Slot}, Request: request, Reason: e.Reason}
}
