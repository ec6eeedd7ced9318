package cas

import (
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// digestParameter carries a secondary's condition to the primary.
const digestParameter = "cas-digest"

// Route marks a route whose handler calls Command.Run.
func Route(rt route.Route) route.Route {
	rt.TakesCAS = true
	rt.Doc += "; takes `?cas`"
	return rt
}

// Run runs the command for a request whose permissions have been checked, under its ?cas if it has one.
// The handler must return its error, which may send the request on to the primary datacenter.
func (c Command[A, R]) Run(r *route.Request, argument A) (result R, _ error) {
	if !r.Query.Has("cas") {
		if err := r.RefuseParameters(digestParameter); err != nil {
			return result, err
		}
		return c.Plain.Run(r.Context(), r, argument)
	}
	index, err := r.Uint("cas")
	if err != nil {
		return result, err
	}
	expected := condition{Index: index, Digest: r.Query.Get(digestParameter)}
	if expected.Digest != "" && !r.FromOtherDC() {
		return result, r.RefuseParameters(digestParameter)
	}
	here := c.version(r.State, argument)
	toPrimary := r.CheckPrimary()
	if toPrimary == nil || !here.Shared {
		return c.checked.Run(r.Context(), r, checked[A]{argument, expected})
	}
	if err := expected.check(c.what, here); err != nil {
		return result, err
	}
	if index != 0 {
		r.Query.Set(digestParameter, here.digest())
	}
	r.ReplyHeader().Del(wire.WarningHeader) // the primary gives its own
	return result, toPrimary
}
