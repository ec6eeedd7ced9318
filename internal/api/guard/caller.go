package guard

import (
	"context"

	"muster/internal/acl"
)

// A Caller is who a request runs as.
type Caller struct {
	Accessor   string // empty when ACLs are off
	Anonymous  bool
	Recovery   bool   // it holds this agent's own agent_recovery token
	Unchecked  bool   // no server could be asked, and acl.down_policy allows everything
	Slot       string // the agent's token slot that stood in for a missing token, if one did
	Authorizer *acl.Authorizer
	// Index is no older than the last change to the caller's rights.
	Index uint64
	Usage UsageRecorder // nil if its use is not recorded
}

// HasOwnToken reports whether the caller sent a token of its own, which tells it from all others.
func (c Caller) HasOwnToken() bool {
	return c.Accessor != "" && !c.Anonymous && !c.Recovery && c.Slot == ""
}

// A UsageRecorder keeps the permissions that one token has used. Add must be quick.
type UsageRecorder interface{ Add(acl.Need) }

// RecordUse records that the caller made use of needs, which it holds.
func (c Caller) RecordUse(needs ...acl.Need) {
	if c.Usage == nil {
		return
	}
	for _, need := range needs {
		c.Usage.Add(need)
	}
}

// AnonymousSecret is the secret of the anonymous token.
const AnonymousSecret acl.Secret = "anonymous"

// RightsTopic is the store topic that every change to tokens, roles or policies touches.
const RightsTopic = "rights"

// A Resolver finds callers.
type Resolver interface {
	// Resolve returns the holder of secret, by the latest state. For an empty
	// secret it applies the agent's default slot, then the anonymous token. A
	// secret that does not work gives an *UnknownTokenError.
	Resolve(ctx context.Context, secret acl.Secret) (Caller, error)
}

// AllowAll is the Resolver of an agent with ACLs off.
type AllowAll struct{}

// Resolve lets anyone do anything.
func (AllowAll) Resolve(context.Context, acl.Secret) (Caller, error) {
	return Caller{Authorizer: acl.Unrestricted}, nil
}

// An UnknownTokenError reports a secret that belongs to no live token. Its
// fields are for the decision log; the client learns none of them.
type UnknownTokenError struct {
	Reason   string // "the token expired at ...", "that is an AccessorID, not a SecretID"
	Accessor string // if known
	Slot     string
}

func (*UnknownTokenError) Error() string { return "ACL not found" }

// Denial describes a request that failed with e.
func (e *UnknownTokenError) Denial(request string) Denial {
	return Denial{Effect: UnknownToken, Caller: Caller{Accessor: e.Accessor, Slot: e.Slot}, Request: request, Reason: e.Reason}
}
