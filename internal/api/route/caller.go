package route

import (
	"context"
	"time"

	"muster/internal/acl"
	"muster/internal/store"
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
	Tally Tally // nil if its use is not recorded

	trail *trail // of the request that it was found for, if that has one
}

// Own reports whether the caller sent a token of its own, which tells it from all others.
func (c Caller) Own() bool { return c.Accessor != "" && !c.Anonymous && !c.Recovery && c.Slot == "" }

// A Tally keeps what one token has been granted. Add must be quick.
type Tally interface{ Add(acl.Need) }

// Note records that the caller made use of needs, which it holds.
func (c Caller) Note(needs ...acl.Need) {
	for i := 0; c.Tally != nil && i < len(needs); i++ {
		c.Tally.Add(needs[i])
	}
}

// AnonymousSecret is the secret of the anonymous token.
const AnonymousSecret acl.Secret = "anonymous"

// Rights is the topic that every change to tokens, roles or policies touches.
const Rights = "rights"

var rightsTopic = store.Exactly(Rights)

// A Resolver finds callers.
type Resolver interface {
	// Resolve returns the holder of secret, by the latest state. For an empty
	// secret it applies the agent's default slot, then the anonymous token. A
	// secret that does not work gives an *UnknownTokenError.
	Resolve(ctx context.Context, secret acl.Secret) (Caller, error)
}

// Open is the Resolver of an agent with ACLs off.
type Open struct{}

// Resolve lets anyone do anything.
func (Open) Resolve(context.Context, acl.Secret) (Caller, error) {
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

// An Effect is what ACLs did to a request.
type Effect string

// The effects.
const (
	Refused      Effect = "refused"
	Filtered     Effect = "filtered"
	UnknownToken Effect = "unknown-token"
	LoginRefused Effect = "login-refused"
	// ConnectionRefused is the work of intentions. The caller is the proxy that asked.
	ConnectionRefused Effect = "connection-refused"
)

// A Denial is a request that ACLs refused or shortened.
type Denial struct {
	API     API
	Effect  Effect
	Caller  Caller
	Request string     // "PUT /v1/kv/app/db" or "DNS web.service.consul.", with no secret in it
	Needs   []acl.Need // what Caller.Authorizer refused; for a long list, the first few
	Reason  string     // for UnknownToken and LoginRefused
	Told    string     // what the reply said of it to whoever made the request

	Connection *Connection // for ConnectionRefused
	At         time.Time   // if it was not just now
}

// A Connection is one between two services that the mesh refused.
type Connection struct {
	Source, Destination string
	Intention           string `json:",omitempty"` // the deny that decided, if one did
	Because, ToAllow    string
}

// ManagersOnly reports whether no rule of the API grants permission, and if so how to explain its lack.
func (api API) ManagersOnly(permission acl.Permission) (because, fix string, only bool) {
	return "only a management token may do that, whatever the policies say", "use a management token", api == Nomad && permission.Resource() == acl.ACL
}

// A Recorder keeps denials for operators.
type Recorder interface {
	// Record stores d without blocking and returns the decision's ID.
	Record(d Denial) string
}
