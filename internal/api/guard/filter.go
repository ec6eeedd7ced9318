package guard

import (
	"slices"

	"muster/internal/acl"
)

// FilterRow reports whether the caller may see a row that has these needs. If not,
// the reply says that it was shortened.
func (g *Guard) FilterRow(needs ...acl.Need) bool {
	visible := true
	for _, need := range needs {
		if !g.Allows(need) {
			visible = false
			g.result.hide(need)
		}
	}
	if visible {
		g.result.rowShown = true
		g.use(needs...)
	}
	return visible
}

// FilterRequestedName declares that the request itself names what it lists. If the caller
// lacks need, the reply is marked as shortened whether or not such rows exist,
// and its index does not follow them: otherwise hidden names could be guessed.
// Each row must still pass FilterRow.
func (g *Guard) FilterRequestedName(need acl.Need) {
	if g.Uses(need) {
		g.result.named = append(g.result.named, need.Permission)
		return
	}
	g.result.nameHidden = true
	g.result.hide(need)
}

// FilterBy says that, judging by the request alone, permission can hide rows. A
// shortened reply then blames none of the operation's Filters but those so named.
func (g *Guard) FilterBy(permission acl.Permission) {
	g.result.only = append(g.result.only, permission)
}

// RecordHidden puts a shortened reply in the decision log without telling the client, and returns
// the decision's ID and the permissions that hid rows. The result may be that of an earlier reader of a shared reply.
func (g *Guard) RecordHidden(result *Result) (decision string, missing []acl.Permission) {
	if !result.HidRows() {
		return "", nil
	}
	for _, need := range result.hidden {
		missing = append(missing, need.Permission)
	}
	return g.op.Recorder.Record(g.denial(Filtered, result.hidden, "")), missing
}

// ExplainHidden is RecordHidden, except that it tells the client.
func (g *Guard) ExplainHidden(result *Result) {
	if !result.HidRows() {
		return
	}
	// Naming only the checks that the hidden rows failed would say something
	// about their names. So name each one that the caller's rules could let fail.
	var missing []acl.Permission
	for _, permission := range g.op.Filters {
		if result.only != nil && !slices.Contains(result.only, permission) {
			continue
		}
		held := slices.Contains(result.named, permission) || g.Caller.Authorizer.Allows(permission.Over(acl.Tree, ""))
		if !held || slices.Contains(result.failed, permission) {
			missing = append(missing, permission)
		}
	}
	told := "ACLs may have hidden some results\nmissing permission: " + List(missing)
	decision := g.op.Recorder.Record(g.denial(Filtered, result.hidden, told))
	g.request.Explain(decision, missing)
}

func (g *Guard) denial(effect Effect, needs []acl.Need, told string) Denial {
	return Denial{API: g.op.API, Effect: effect, Caller: g.Caller, Request: g.request.Describe(), Needs: needs, Told: told, Polling: g.request.Polling()}
}
