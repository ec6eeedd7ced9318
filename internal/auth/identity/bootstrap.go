package identity

import (
	"context"
	"net/http"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// bootstrapState is the one row of its table, present once the cluster is bootstrapped.
type bootstrapState struct {
	ResetIndex uint64
	Seeded     []string `cbor:",omitempty"` // digests of the configured initial secrets for which a token was created
	Welcomed   bool     `cbor:",omitempty"` // the workloads' auth method has been set up
}

var bootstraps = store.NewTable("acl-bootstrap", func(*bootstrapState) string { return "" })

func bootstrapOf(s *store.Snapshot) bootstrapState {
	if state := bootstraps.Get(s, ""); state != nil {
		return *state
	}
	return bootstrapState{}
}

// HasWorkloadDefaults reports whether the default auth method for workloads was ever set up.
func HasWorkloadDefaults(s *store.Snapshot) bool { return bootstrapOf(s).Welcomed }

// MarkWorkloadDefaults makes HasWorkloadDefaults true for good.
func MarkWorkloadDefaults(tx *store.Tx) {
	state := bootstrapOf(tx.Snapshot)
	state.Welcomed = true
	bootstraps.Put(tx, &state)
}

func managementToken(description string, secret acl.Secret) Token {
	t := NewToken(description)
	t.PolicyIDs = []string{GlobalManagementID}
	if secret != "" {
		t.SecretID = secret
	}
	return t
}

type bootstrapRequest struct {
	Token Token
	Reset Reset
	// Secondary leaves global tokens to the primary datacenter.
	Secondary bool `cbor:",omitempty"`
}

func (b bootstrapRequest) allowed(s *store.Snapshot) error {
	index := bootstrapOf(s).ResetIndex
	alreadyDone := index != 0 && index != b.Reset.ResetIndex
	wrongSecret := b.Reset.SecretSHA256 != "" && b.Reset.SecretSHA256 != digest(b.Token.SecretID)
	if alreadyDone || wrongSecret {
		return bootstrapRefusal(s)
	}
	return nil
}

func bootstrapRefusal(s *store.Snapshot) error {
	return wire.Errorf(http.StatusForbidden, "Permission denied: ACL bootstrap no longer allowed (reset index: %d)", bootstrapOf(s).ResetIndex)
}

var bootstrap = store.NewCommand("acl-bootstrap", func(tx *store.Tx, b bootstrapRequest) (*Token, error) {
	if err := b.allowed(tx.Snapshot); err != nil {
		return nil, err
	}
	if b.Reset.RevokeManagement {
		revokeManagement(tx, b.Secondary)
	}
	state := bootstrapOf(tx.Snapshot)
	state.ResetIndex = tx.Index
	bootstraps.Put(tx, &state)
	return InsertToken(tx, b.Token)
})

// revokeManagement deletes the tokens that hold global-management or are of the
// management type. The anonymous token, which must exist, loses the links.
func revokeManagement(tx *store.Tx, secondary bool) {
	isManagement := func(policyID string) bool { return policyID == GlobalManagementID }
	manages := func(roleID string) bool {
		role := Roles.Get(tx.Snapshot, roleID)
		return role != nil && slices.ContainsFunc(role.PolicyIDs, isManagement)
	}
	for _, t := range slices.Collect(Tokens.Scan(tx.Snapshot, "")) {
		if secondary && t.IsGlobal() {
			continue
		}
		if !t.isManagement() && !slices.ContainsFunc(t.PolicyIDs, isManagement) && !slices.ContainsFunc(t.RoleIDs, manages) {
			continue
		}
		if t.AccessorID != AnonymousAccessor {
			Tokens.Delete(tx, t.AccessorID)
			continue
		}
		stripped := *t
		stripped.PolicyIDs = slices.DeleteFunc(slices.Clone(t.PolicyIDs), isManagement)
		stripped.RoleIDs = slices.DeleteFunc(slices.Clone(t.RoleIDs), manages)
		SaveToken(tx, stripped)
	}
}

// createInitialToken creates the management token of a configured secret, once.
// A token that was deleted or revoked must not come back at the next election.
var createInitialToken = store.NewCommand("acl-seed", func(tx *store.Tx, t Token) (struct{}, error) {
	state := bootstrapOf(tx.Snapshot)
	if slices.Contains(state.Seeded, digest(t.SecretID)) {
		return struct{}{}, nil
	}
	if state.ResetIndex == 0 {
		state.ResetIndex = tx.Index
	}
	state.Seeded = append(slices.Clip(state.Seeded), digest(t.SecretID))
	bootstraps.Put(tx, &state)
	if inUse(tx.Snapshot, t.SecretID.Reveal()) {
		return struct{}{}, nil
	}
	_, err := InsertToken(tx, t)
	return struct{}{}, err
})

func (s *Service) createInitialToken(ctx context.Context) error {
	secret := s.config.InitialManagement
	if secret == "" || s.config.InitialManagementIfNew && bootstrapOf(s.state()).ResetIndex != 0 {
		return nil
	}
	if _, err := createInitialToken.Run(ctx, s.server, managementToken("Initial Management Token", secret)); err != nil {
		return err
	}
	if tokenWithSecret(s.state(), secret) == nil {
		s.config.Logger.Warn("acl.tokens.initial_management has no effect: its token was deleted, or it is an AccessorID; configure a new secret to get a new token")
	}
	return nil
}

// closeBootstrap marks a secondary datacenter as bootstrapped. Otherwise anyone could get a management token there through the Nomad API.
var closeBootstrap = store.NewCommand("acl-close-bootstrap", func(tx *store.Tx, _ struct{}) (struct{}, error) {
	if state := bootstrapOf(tx.Snapshot); state.ResetIndex == 0 {
		state.ResetIndex = tx.Index
		bootstraps.Put(tx, &state)
	}
	return struct{}{}, nil
})
