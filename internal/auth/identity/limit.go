package identity

import (
	"fmt"
	"slices"

	"muster/internal/acl"
)

// A Limit holds a workload's token to the rights of its job's submitter.
type Limit struct {
	Submitter string       // as an explanation names it
	Sources   []RuleSource // the submitter's rules
	// Granted are the rules that operators' binding rules give the workload. The limit does not apply to what they allow.
	Granted []RuleSource `json:",omitempty"`
}

// denyByDefault compiles rights for the questions that the default policy does not affect.
var denyByDefault = NewCompiler(false)

// RulesAllow reports whether the rights' own rules allow need, without the default policy or a Limit.
func (r Rights) RulesAllow(need acl.Need) bool {
	authorizer, err := denyByDefault.Authorizer(r)
	return err == nil && authorizer.Allows(need)
}

// ManagesACLs reports whether the rights are a management token's on the Nomad API.
func (r Rights) ManagesACLs() bool { return r.RulesAllow(acl.ACLWrite.Need()) }

// limitedAuthorizer is Authorizer for rights that may have a Limit.
func (c *Compiler) limitedAuthorizer(rights Rights) (*acl.Authorizer, error) {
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
	// The cached authorizer keeps its three parts alive, so the addresses in its key cannot be reused.
	key := fmt.Sprintf("\x00%p %p %p %s", own, submitter, granted, rights.Limit.Submitter)
	c.mu.Lock()
	defer c.mu.Unlock()
	authorizer, known := c.authorizers.Get(key)
	if !known {
		authorizer = own.LimitedBy(submitter, rights.Limit.Submitter, granted)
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
