package usage

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"muster/internal/acl/analysis"
	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/store"
)

// maxBroken is how many of one token's needs an Impact spells out.
const maxBroken = 16

// An Impact is what a change of rules would do to one holder's recorded use.
type Impact struct {
	AccessorID  string
	Description string
	Broken      []analysis.Evaluation `json:",omitempty"` // the first few
	Count       int                   // of all the broken needs
	Recorded    bool                  // the token has been used
	Complete    bool                  // and the record leaves nothing out
	// MayLose says that some right goes, used or not. It is worked out only for the caller, and where the record is not Complete.
	MayLose bool `json:",omitempty"`
}

// maxCompiled is how many combinations of policies a judge keeps compiled.
const maxCompiled = 64

// A comparison is a holder's rights before and after an edit.
type comparison struct {
	was, is analysis.Set
	loses   *bool // nil until it is asked for
}

// A judge compares holders' rights before and after one edit.
type judge struct {
	parser   Parser
	compiled map[string]*comparison // by a holder's policies, which many tokens have alike
}

func newJudge() judge { return judge{Parser{}, map[string]*comparison{}} }

func (j judge) compare(before, after identity.Holder) (*comparison, error) {
	var key []byte
	for _, h := range []identity.Holder{before, after} {
		var err error
		if key, err = appendKey(key, h, j.parser.parse); err != nil {
			return nil, err
		}
		key = fmt.Appendf(key, "\x00%t %t\x00", h.Unrestricted, h.AllowByDefault)
	}
	if known := j.compiled[string(key)]; known != nil {
		return known, nil
	}
	was, errBefore := j.parser.Set(before)
	is, errAfter := j.parser.Set(after)
	if err := cmp.Or(errBefore, errAfter); err != nil {
		return nil, err
	}
	if len(j.compiled) == maxCompiled {
		clear(j.compiled)
	}
	c := &comparison{was: was, is: is}
	switch {
	case before.Unrestricted:
		c.loses = new(!after.Unrestricted)
	case before.Limit != nil || after.Limit != nil: // Diff does not see through a Limit
		c.loses = new(true)
	}
	j.compiled[string(key)] = c
	return c, nil
}

// mayLose is true also if the rules are too many to compare.
func (c *comparison) mayLose() bool {
	if c.loses == nil {
		changes, err := analysis.Diff(c.was, c.is)
		c.loses = new(err != nil || slices.ContainsFunc(changes, func(change analysis.Change) bool { return !change.Gained }))
	}
	return *c.loses
}

// impact returns the needs in usage, which may be nil, that h would lose.
func (c *comparison) impact(h identity.Holder, usage *Usage) Impact {
	impact := Impact{AccessorID: h.AccessorID, Description: h.Description, Recorded: usage != nil, Complete: usage != nil && usage.Complete()}
	if usage == nil {
		return impact
	}
	for _, need := range usage.Needs {
		if analysis.Decide(c.was.Authorizer, need).Allowed && !analysis.Decide(c.is.Authorizer, need).Allowed {
			impact.Count++
			if impact.Count <= maxBroken {
				impact.Broken = append(impact.Broken, analysis.Evaluate(c.is.Authorizer, need))
			}
		}
	}
	return impact
}

func (a handlers) impact(r *route.Request) (any, error) {
	var edit identity.Edit
	if err := r.Decode(&edit); err != nil {
		return nil, err
	}
	silent, err := a.collectUsage(r)
	if err != nil {
		return nil, err
	}
	holders, err := a.identity.Holders(r.State)
	if err != nil {
		return nil, err
	}
	edited, err := a.holdersAfter(r.State, edit)
	if err != nil {
		return nil, err
	}
	policy, _, err := a.storedPolicy(r, Proposal{Dialect: edit.Dialect, Name: edit.Name})
	if err != nil {
		return nil, err
	}
	impacts := []Impact{}
	judge := newJudge()
	for before := range holders {
		after, remains := edited[keyOf(before)]
		if remains && reflect.DeepEqual(before, after) && !before.DependsOn(policy) {
			continue
		}
		rights, err := judge.compare(before, after)
		if err = cmp.Or(err, r.Context().Err()); err != nil {
			return nil, err
		}
		impact := rights.impact(before, usages.Get(r.State, before.AccessorID))
		impact.Complete = impact.Complete && len(silent) == 0
		if !impact.Complete || before.AccessorID == r.Caller.Accessor {
			impact.MayLose = !remains || rights.mayLose()
		}
		impacts = append(impacts, impact)
	}
	return impacts, nil
}

// keyOf tells holders apart. The tasks that a policy is bound to have no accessor.
func keyOf(h identity.Holder) string { return cmp.Or(h.AccessorID, h.Description) }

// holdersAfter returns the holders as they would be after an edit, by keyOf. One that is missing holds nothing, like the zero Holder.
func (a handlers) holdersAfter(state *store.Snapshot, edit identity.Edit) (map[string]identity.Holder, error) {
	edited, err := edit.Preview(state)
	if err != nil {
		return nil, err
	}
	holders, err := a.identity.Holders(edited)
	if err != nil {
		return nil, err
	}
	byKey := map[string]identity.Holder{}
	for h := range holders {
		byKey[keyOf(h)] = h
	}
	return byKey, nil
}
