package identity

import (
	"fmt"
	"slices"

	"muster/internal/acl"
	"muster/internal/store"
)

// A Limit holds a workload's token to the rights of its job's submitter.
type Limit struct {
	Submitter string       // as an explanation names it
	Sources   []RuleSource // the submitter's rules
	// Granted are the rules that operators' binding rules give the workload. The limit does not apply to what they allow.
	Granted []RuleSource `json:",omitempty"`
}

// limit returns the token's Limit, or nil, and an index that is no older than the last change to it.
func (t *Token) limit(s *store.Snapshot, datacenter string) (*Limit, uint64) {
	if t.AllocID == "" || t.AuthMethod != WorkloadMethod {
		return nil, 0
	}
	submitter := submitterOf(s, t.AllocID)
	if submitter == nil {
		return nil, 0
	}
	held := submitter.rights(s)
	if held.manages() {
		return nil, held.Index
	}
	exempt, limited := t.exempt(s, datacenter)
	if !limited {
		return nil, 0
	}
	return &Limit{Submitter: submitter.String(), Sources: held.Sources, Granted: exempt.Sources}, max(held.Index, exempt.Index)
}

// hasLimitedSubmitter reports whether an allocation's job has a submitter that holds less than a management token.
func hasLimitedSubmitter(s *store.Snapshot, allocID string) bool {
	submitter := submitterOf(s, allocID)
	return submitter != nil && !submitter.rights(s).manages()
}

// rulesAlone compiles rights for the questions that the default policy has no say in.
var rulesAlone = NewCompiler(false)

// manages reports whether the rights are a management token's on the Nomad API.
func (r Rights) manages() bool {
	authorizer, err := rulesAlone.Authorizer(r)
	return err == nil && authorizer.Allows(acl.ACLWrite.Need())
}

// limited is Authorizer for rights that may have a Limit.
func (c *Compiler) limited(rights Rights) (*acl.Authorizer, error) {
	own, err := c.Authorizer(rights)
	if err != nil || rights.Limit == nil {
		return own, err
	}
	submitter, err := c.Authorizer(Rights{Sources: rights.Limit.Sources})
	if err != nil {
		return nil, fmt.Errorf("the rights of the job's submitter: %w", err)
	}
	granted, err := c.Authorizer(Rights{Sources: rights.Limit.Granted})
	if err != nil {
		return nil, err
	}
	// The entry keeps its three parts alive, so their addresses cannot come to mean others.
	key := fmt.Sprintf("\x00%p %p %p %s", own, submitter, granted, rights.Limit.Submitter)
	c.mu.Lock()
	defer c.mu.Unlock()
	authorizer, known := c.authorizers.Get(key)
	if !known {
		authorizer = own.Within(submitter, rights.Limit.Submitter, granted)
		c.authorizers.Put(key, authorizer, entryBytes+rights.size())
	}
	return authorizer, nil
}

// size returns the length of all the rules' texts.
func (r Rights) size() (bytes int) {
	sources := r.Sources
	if r.Limit != nil {
		sources = slices.Concat(sources, r.Limit.Sources, r.Limit.Granted)
	}
	for _, source := range sources {
		bytes += len(source.Rules)
	}
	return bytes
}
