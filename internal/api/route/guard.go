package route

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"muster/internal/acl"
)

var (
	errUnguarded  = errors.New("bug: the route checked none of its permissions")
	errUnfiltered = errors.New("bug: the route returned rows and filtered none of them")
)

const (
	maxSamples       = 8 // hidden rows that one decision record describes
	maxClearAttempts = 8
)

// A view is what one run of a handler asked about its caller and made of the answers.
type view struct {
	checked bool             // Require has passed, or the route's Needs have
	asked   bool             // the handler has passed Require, or asked about a permission that decides which rows it shows
	trace   []question       // every question, if the route is Shared
	hidden  []acl.Need       // the first few refusals of Sees and Names
	failed  []acl.Permission // the permissions among all those refusals
	named   []acl.Permission // the permissions that Names granted
	only    []acl.Permission // set by FilterBy
	unnamed bool             // Names refused
	seen    bool             // Sees granted
	index   uint64           // set by SetIndex
}

type question struct {
	need          acl.Need
	allowed, used bool
}

// Allows reports whether the caller holds need, with no other consequence.
func (r *Request) Allows(need acl.Need) bool {
	if !slices.Contains(r.route.declared, need.Permission) {
		panic(fmt.Sprintf("route %s checks %s without declaring it", r.route.Pattern, need.Permission))
	}
	// Rows that follow each other mostly ask the same, and the trace is replayed for each new reader.
	trace := r.view.trace
	for _, q := range trace[max(len(trace)-3, 0):] {
		if q.need == need {
			return q.allowed
		}
	}
	allowed := r.Caller.Authorizer.Decide(need).Allowed
	if !r.view.asked {
		r.view.asked = slices.Contains(r.route.Filters, need.Permission) || allowed && slices.Contains(r.route.Widens, need.Permission)
	}
	if r.route.Shared {
		r.view.trace = append(trace, question{need: need, allowed: allowed})
	}
	return allowed
}

// Uses is Allows for a need that the reply rests on, and that so counts among what the
// token has used. Require, Sees and Names count theirs too.
func (r *Request) Uses(need acl.Need) bool {
	allowed := r.Allows(need)
	if allowed {
		r.use(need)
	}
	return allowed
}

// use records needs that Allows has just granted. A shared reply keeps them for its next readers.
func (r *Request) use(needs ...acl.Need) {
	for _, need := range needs {
		i := len(r.view.trace) - 1
		for i >= 0 && r.view.trace[i].need != need {
			i--
		}
		if i < 0 || !r.view.trace[i].used {
			r.Caller.Note(need)
		}
		if i >= 0 {
			r.view.trace[i].used = true
		}
	}
}

// Require returns a *Refusal that names each of needs that the caller lacks. A
// handler that finds nothing to protect says so by calling it with none.
func (r *Request) Require(needs ...acl.Need) error {
	var missing []acl.Need
	for _, need := range needs {
		if !r.Allows(need) && !slices.Contains(missing, need) {
			missing = append(missing, need)
		}
	}
	if missing != nil {
		return r.refuse(missing)
	}
	r.view.checked, r.view.asked = true, true
	r.use(needs...)
	return nil
}

// RequireAny is Require for needs of which one is enough. A refusal names the first.
func (r *Request) RequireAny(needs ...acl.Need) error {
	return r.Require(needs[max(slices.IndexFunc(needs, r.Allows), 0)])
}

// Sees reports whether the caller may see a row that has these needs. If not,
// the reply says that it was shortened.
func (r *Request) Sees(needs ...acl.Need) bool {
	visible := true
	for _, need := range needs {
		if !r.Allows(need) {
			visible = false
			r.view.hide(need)
		}
	}
	if visible {
		r.view.seen = true
		r.use(needs...)
	}
	return visible
}

// Names declares that the request itself names what it lists. If the caller
// lacks need, the reply is marked as shortened whether or not such rows exist,
// and its index does not follow them: otherwise hidden names could be guessed.
// The handler still passes each row to Sees.
func (r *Request) Names(need acl.Need) {
	if r.Uses(need) {
		r.view.named = append(r.view.named, need.Permission)
		return
	}
	r.view.unnamed = true
	r.view.hide(need)
}

func (v *view) hide(need acl.Need) {
	if len(v.hidden) < maxSamples && !slices.Contains(v.hidden, need) {
		v.hidden = append(v.hidden, need)
	}
	if !slices.Contains(v.failed, need.Permission) {
		v.failed = append(v.failed, need.Permission)
	}
}

// FilterBy says that, judging by the request alone, permission can hide rows. A
// shortened reply then blames none of the route's Filters but those so named.
func (r *Request) FilterBy(permission acl.Permission) { r.view.only = append(r.view.only, permission) }

// SetIndex replaces the topic's index in the reply, for a handler that can
// tell which changes the caller may know of.
func (r *Request) SetIndex(index uint64) { r.view.index = index }

// guard checks the route's Needs.
func (r *Request) guard() error {
	var missing []acl.Need
	for _, need := range r.route.Needs {
		if need.Name == AgentName {
			need.Name = r.router.config.NodeName
		} else if need.Name == Namespace {
			need.Name = r.Namespace()
		} else if name, ok := wildcard(need.Name); ok {
			need.Name = r.PathValue(name)
		}
		if !r.Caller.Authorizer.Decide(need).Allowed {
			missing = append(missing, need)
		} else {
			r.Caller.Note(need)
		}
	}
	if missing != nil {
		return r.refuse(missing)
	}
	r.view.checked = len(r.route.Needs) > 0
	return nil
}

// checkFiltered refuses the answer of a route with Filters whose handler asked nothing, unless it can hold no row.
// It does so for every caller, since a shared answer that rests on no question would serve them all.
func (r *Request) checkFiltered(a *answer) error {
	if len(r.route.Filters) == 0 || r.view.asked || a.status >= http.StatusBadRequest {
		return nil
	}
	switch string(bytes.TrimSpace(a.body)) {
	case "", "null", "[]", "{}":
		if a.stream == nil {
			return nil
		}
	}
	return errUnfiltered
}

// Cleared requires needs and then calls send, which runs a command that carries
// the clearance. If Apply finds that the command needs more, that is required
// too and send is called again.
func Cleared[R any](r *Request, needs []acl.Need, send func(acl.Clearance) (R, error)) (result R, err error) {
	for range maxClearAttempts {
		if err = r.Require(needs...); err != nil {
			return result, err
		}
		clearance := acl.Clearance{Needs: needs}
		if r.Caller.Authorizer == acl.Unrestricted {
			clearance = acl.Clearance{All: true}
		}
		result, err = send(clearance)
		unchecked, more := errors.AsType[*acl.UncheckedError](err)
		if !more {
			return result, err
		}
		needs = slices.Concat(needs, unchecked.Needs)
	}
	return result, Conflict("%v; nothing was written, so try again", err)
}
