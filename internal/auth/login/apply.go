package login

import (
	"time"

	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/auth/nameclaim"
	"muster/internal/store"
)

// loginTopic is touched by every change to auth methods and binding rules.
const loginTopic = "acl-logins"

func init() {
	store.Enum[MethodType](store.Level1, "jwt", "kubernetes")
	store.Enum[BindType](store.Level1, "service", "node", "role", "policy", "templated-policy")
	store.Enum(store.Level2, typeOIDC)
	store.Enum(store.Level2, bindManagement)

	methods.OnChange("10-topics", func(tx *store.Tx, _, _ *Method) { tx.Touch(loginTopic) })
	bindingRules.OnChange("10-topics", func(tx *store.Tx, _, _ *BindingRule) { tx.Touch(loginTopic) })
}

// A Request is the argument of the command that stores a login's token.
type Request struct {
	Token identity.Token
	AsOf  uint64 // the index of the auth method and binding rules that granted the token
	// Workload is set if a workload logs in to WorkloadMethod.
	Workload *workloadLogin `cbor:",omitempty" level:"2"`
}

// Apply stores a login's token. isLive reports whether an allocation exists and has not ended.
func Apply(tx *store.Tx, r Request, isLive func(s *store.Snapshot, allocID string) bool) (*identity.Token, error) {
	m := methods.Get(tx.Snapshot, r.Token.AuthMethod)
	if m == nil || tx.IndexOf(store.Exactly(loginTopic)) != r.AsOf {
		return nil, wire.Conflict("the auth methods or binding rules changed during the login: try again")
	}
	if err := checkAllocation(tx.Snapshot, r.Token.AllocID, isLive); err != nil {
		return nil, err
	}
	if err := nameclaim.ClaimForToken(tx, &r.Token); err != nil {
		return nil, err
	}
	evictOldestPodToken(tx, &r.Token)
	if m.MaxTokenTTL != 0 {
		r.Token.ExpirationTime = tx.Now.Add(time.Duration(m.MaxTokenTTL))
	}
	t, err := identity.InsertToken(tx, r.Token)
	if err == nil && r.Workload != nil {
		workloadLogins.Put(tx, r.Workload)
	}
	return t, err
}
