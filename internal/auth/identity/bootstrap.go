package identity

import (
	"context"
	"net/http"
	"os"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// bootstrapState is the one row of its table, present once the cluster is bootstrapped.
type bootstrapState struct {
	ResetIndex uint64
	Seeded     []string `cbor:",omitempty"` // digests of the configured secrets that have had their token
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
	if index != 0 && index != b.Reset.ResetIndex || b.Reset.SecretSHA256 != "" && b.Reset.SecretSHA256 != digest(b.Token.SecretID) {
		return bootstrapRefusal(s)
	}
	return nil
}

func bootstrapRefusal(s *store.Snapshot) error {
	return wire.Errorf(http.StatusForbidden, "Permission denied: ACL bootstrap no longer allowed (reset index: %d)", bootstrapOf(s).ResetIndex)
}

var errRemoteBootstrap = wire.Errorf(http.StatusForbidden, "Permission denied: ACL bootstrap is not granted to whoever asks first from the network\n"+
	"because: the request did not come over loopback or a Unix socket, nor with a client certificate, to an agent that has proved itself to the servers\n"+
	"to allow: ask on a server's own machine, at 127.0.0.1, or set acl.tokens.initial_management")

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
		if secondary && t.IsGlobal() || !t.isManagement() && !slices.ContainsFunc(t.PolicyIDs, isManagement) && !slices.ContainsFunc(t.RoleIDs, manages) {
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

func (s *Service) bootstrap(r *route.Request) (any, error) {
	var body struct{ BootstrapSecret string }
	if err := r.DecodeOptional(&body); err != nil {
		return nil, err
	}
	t := managementToken("Bootstrap Token (Global Management)", acl.Secret(body.BootstrapSecret))
	if err := aclapi.CheckChosenID("BootstrapSecret", t.SecretID.Reveal()); err != nil {
		return nil, err
	}
	return s.TokenReply(s.bootstrapWith(r, t))
}

// bootstrapWith stores the cluster's first token, whichever API it comes through.
func (s *Service) bootstrapWith(r *route.Request, first Token) (*Token, error) {
	b := bootstrapRequest{Token: first, Secondary: s.config.Primary != nil}
	var err error
	if b.Reset, err = readReset(s.config.DataDir); err != nil {
		s.config.Logger.Error("ACL bootstrap is refused until the reset file is mended or removed", "error", err)
		return nil, bootstrapRefusal(r.State)
	}
	// Anyone may ask, so a refusal must not cost a write.
	if err := b.allowed(r.State); err != nil {
		return nil, err
	}
	if b.Reset.SecretSHA256 == "" && !r.Privileged() { // a reset that names its secret serves only the holder of that
		return nil, errRemoteBootstrap
	}
	t, err := bootstrap.Run(r.Context(), r, b)
	if err != nil {
		return nil, err
	}
	s.config.Logger.Info("ACL bootstrap completed", "accessor", t.AccessorID, "revoked_management", b.Reset.RevokeManagement)
	if b.Secondary && b.Reset.RevokeManagement {
		r.Warn("global management tokens still work: only the primary datacenter can revoke them")
	}
	if b.Reset != (Reset{}) {
		if err := os.Remove(ResetPath(s.config.DataDir)); err != nil {
			s.config.Logger.Warn("the used reset file could not be removed", "error", err)
		}
	}
	return t, nil
}

// createInitialToken gives a configured secret its management token, once: a token that
// was deleted or revoked must not come back at the next election.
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
