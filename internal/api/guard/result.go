package guard

import (
	"slices"

	"muster/internal/acl"
)

// maxHiddenSamples is how many hidden rows one decision describes.
const maxHiddenSamples = 8

// A Result is what a Guard was asked about its caller, and what followed from the answers.
type Result struct {
	checked    bool
	filtered   bool
	questions  []question       // kept only if the operation is Shared
	hidden     []acl.Need       // the first few needs that hid a row or a requested name
	failed     []acl.Permission // the permissions of all such needs
	named      []acl.Permission // the permissions that FilterRequestedName granted
	only       []acl.Permission // set by FilterBy
	nameHidden bool             // FilterRequestedName refused
	rowShown   bool             // FilterRow granted
}

type question struct {
	need          acl.Need
	allowed, used bool
}

// Checked reports whether Require has passed, or Precheck has with at least one need.
func (r *Result) Checked() bool { return r.checked }

// Filtered reports whether Require has passed, or there was a question about a permission that decides which rows show.
func (r *Result) Filtered() bool { return r.filtered }

// HidRows reports whether ACLs may have shortened the reply.
func (r *Result) HidRows() bool { return len(r.hidden) > 0 }

// HidRequestedName reports whether the caller may not know of what the request names, and was shown no row of it.
func (r *Result) HidRequestedName() bool { return r.nameHidden && !r.rowShown }

// HoldsFor reports whether other rules answer every question alike, so that the same reply is right for them.
func (r *Result) HoldsFor(rules *acl.Authorizer) bool {
	for _, q := range r.questions {
		if rules.Decide(q.need).Allowed != q.allowed {
			return false
		}
	}
	return true
}

// RecordUseBy records, for another reader of the same reply, the needs that the reply depends on.
func (r *Result) RecordUseBy(caller Caller) {
	for _, q := range r.questions {
		if q.used {
			caller.RecordUse(q.need)
		}
	}
}

// Size returns about how many bytes the kept questions take.
func (r *Result) Size() int {
	const questionSize = 64
	return questionSize * cap(r.questions)
}

func (r *Result) lastQuestion(need acl.Need) *question {
	for i := len(r.questions) - 1; i >= 0; i-- {
		if r.questions[i].need == need {
			return &r.questions[i]
		}
	}
	return nil
}

func (r *Result) hide(need acl.Need) {
	if len(r.hidden) < maxHiddenSamples && !slices.Contains(r.hidden, need) {
		r.hidden = append(r.hidden, need)
	}
	if !slices.Contains(r.failed, need.Permission) {
		r.failed = append(r.failed, need.Permission)
	}
}
