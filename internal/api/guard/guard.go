// Package guard checks a caller's permissions during one request, words the refusal, and records
// what ACLs refused or hid. It knows nothing of HTTP: the router and the DNS server both use it.
package guard

import (
	"errors"
	"fmt"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/wire"
)

// An Operation is a kind of request, with the permissions that its code may ask about. route.Route says what each list is for.
type Operation struct {
	Name     string
	API      wire.API
	Recorder Recorder

	Checks, MayCheck, RevealsMore, Filters []acl.Permission
	// Shared makes a Guard keep every question, so that its Result can be compared with another caller's rules.
	Shared bool
}

func (op *Operation) declares(permission acl.Permission) bool {
	return slices.Contains(op.Filters, permission) || slices.Contains(op.Checks, permission) ||
		slices.Contains(op.MayCheck, permission) || slices.Contains(op.RevealsMore, permission)
}

// A Request is what a Guard needs of the request that it checks.
type Request interface {
	// Describe names the request in the decision log. The text holds no secret.
	Describe() string
	// Polling reports whether the request has wire.PollingHeader.
	Polling() bool
	// Explain passes a decision's ID, and the permissions that were missing, to the client.
	Explain(decision string, missing []acl.Permission)
}

// Named is a Request whose protocol has no place for an explanation, such as "DNS web.service.consul.".
type Named string

// Describe implements Request.
func (n Named) Describe() string { return string(n) }

// Polling implements Request.
func (Named) Polling() bool { return false }

// Explain implements Request.
func (Named) Explain(string, []acl.Permission) {}

// A Guard answers one request's questions about its Caller, and remembers them. It is not safe for concurrent use.
type Guard struct {
	Caller Caller

	op      *Operation
	request Request
	result  Result
}

// New returns a Guard for one request of an operation. The caller may be set later, before the first question.
func New(op *Operation, request Request, caller Caller) Guard {
	return Guard{Caller: caller, op: op, request: request}
}

// Result returns what the Guard has been asked so far. It changes with each question.
func (g *Guard) Result() *Result { return &g.result }

// Allows reports whether the caller holds need, with no other consequence. It panics if the operation does not declare the permission.
func (g *Guard) Allows(need acl.Need) bool {
	if !g.op.declares(need.Permission) {
		panic(fmt.Sprintf("%s checks %s without declaring it", g.op.Name, need.Permission))
	}
	// Neighbouring rows mostly ask the same, and every kept question is asked again for each new reader.
	questions := g.result.questions
	for _, q := range questions[max(len(questions)-3, 0):] {
		if q.need == need {
			return q.allowed
		}
	}
	allowed := g.Caller.Authorizer.Decide(need).Allowed
	if !g.result.filtered {
		g.result.filtered = slices.Contains(g.op.Filters, need.Permission) || allowed && slices.Contains(g.op.RevealsMore, need.Permission)
	}
	if g.op.Shared {
		g.result.questions = append(questions, question{need: need, allowed: allowed})
	}
	return allowed
}

// Uses is Allows for a need that the reply depends on, and that so counts among what the
// token has used. Require, FilterRow and FilterRequestedName count theirs too.
func (g *Guard) Uses(need acl.Need) bool {
	allowed := g.Allows(need)
	if allowed {
		g.use(need)
	}
	return allowed
}

// use records needs that Allows has just granted. A shared reply keeps them for its next readers.
func (g *Guard) use(needs ...acl.Need) {
	for _, need := range needs {
		q := g.result.lastQuestion(need)
		if q == nil || !q.used {
			g.Caller.RecordUse(need)
		}
		if q != nil {
			q.used = true
		}
	}
}

// Require returns a *Refusal that names each of needs that the caller lacks.
// Code that finds nothing to protect says so by calling it with none.
func (g *Guard) Require(needs ...acl.Need) error {
	var missing []acl.Need
	for _, need := range needs {
		if !g.Allows(need) && !slices.Contains(missing, need) {
			missing = append(missing, need)
		}
	}
	if missing != nil {
		return g.refuse(missing)
	}
	g.result.checked = true
	g.result.filtered = true
	g.use(needs...)
	return nil
}

// RequireAny is Require for needs of which one is enough. A refusal names the first.
func (g *Guard) RequireAny(needs ...acl.Need) error {
	return g.Require(needs[max(slices.IndexFunc(needs, g.Allows), 0)])
}

// Precheck requires the needs that follow from the request alone, before any other question.
// Those are checked for every reader of a shared reply, so they are not kept among its questions.
func (g *Guard) Precheck(needs ...acl.Need) error {
	var missing []acl.Need
	for _, need := range needs {
		if g.Caller.Authorizer.Decide(need).Allowed {
			g.Caller.RecordUse(need)
		} else {
			missing = append(missing, need)
		}
	}
	if missing != nil {
		return g.refuse(missing)
	}
	g.result.checked = len(needs) > 0
	return nil
}

// RequireSomeRight refuses a caller who holds none of the operation's permissions on any name.
// It lets a large body be refused unread, although the needs depend on what is in it.
func (g *Guard) RequireSomeRight() error {
	if g.Caller.Authorizer == nil || g.result.checked || len(g.op.Filters)+len(g.op.RevealsMore) > 0 {
		return nil
	}
	var needs []acl.Need
	for _, permission := range slices.Concat(g.op.Checks, g.op.MayCheck) {
		needs = append(needs, permission.Anywhere())
	}
	if len(needs) == 0 || slices.ContainsFunc(needs, g.Allows) {
		return nil
	}
	return g.refuse(needs[:1])
}

// Checker is the part of a Guard that CheckedWrite uses. A route.Request is one too.
type Checker interface {
	Require(...acl.Need) error
	unrestricted() bool
}

func (g *Guard) unrestricted() bool { return g.Caller.Authorizer == acl.Unrestricted }

const maxWriteAttempts = 8

// CheckedWrite requires needs and then calls send, which runs a command that carries
// the clearance. If Apply finds that the command needs more, that is required
// too and send is called again.
func CheckedWrite[R any](g Checker, needs []acl.Need, send func(acl.Clearance) (R, error)) (result R, err error) {
	for range maxWriteAttempts {
		if err = g.Require(needs...); err != nil {
			return result, err
		}
		clearance := acl.Clearance{Needs: needs}
		if g.unrestricted() {
			clearance = acl.Clearance{All: true}
		}
		result, err = send(clearance)
		unchecked, needsMore := errors.AsType[*acl.UncheckedError](err)
		if !needsMore {
			return result, err
		}
		needs = slices.Concat(needs, unchecked.Needs)
	}
	return result, wire.Conflict("%v; nothing was written, so try again", err)
}
