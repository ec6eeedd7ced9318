package identity

import (
	"cmp"
	"errors"
	"net/http"
	"os"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
)

var errRemoteBootstrap = wire.Errorf(http.StatusForbidden, "Permission denied: ACL bootstrap is not granted to whoever asks first from the network\n"+
	"because: the request did not come over loopback or a Unix socket, nor with a client certificate, to an agent that has proved itself to the servers\n"+
	"to allow: ask on a server's own machine, at 127.0.0.1, or set acl.tokens.initial_management")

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

func (s *Service) bootstrapNomad(r *route.Request) (any, error) {
	var body struct{ BootstrapSecret acl.Secret }
	if err := r.DecodeOptional(&body); err != nil {
		return nil, err
	}
	t := NewToken("")
	t.API = Nomad
	t.Name = "Bootstrap Token"
	t.Nomad = NomadFields{Type: Management, Global: true}
	t.SecretID = cmp.Or(body.BootstrapSecret, t.SecretID)
	if aclapi.CheckChosenID("BootstrapSecret", t.SecretID.Reveal()) != nil {
		return nil, wire.BadRequest("invalid acl token") // Nomad's clients compare the whole text
	}
	stored, err := s.bootstrapWith(r, t)
	if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Status == http.StatusForbidden && !errors.Is(err, errRemoteBootstrap) {
		return nil, wire.BadRequest("ACL bootstrap already done (reset index: %d)", bootstrapOf(s.state()).ResetIndex)
	}
	return s.NomadTokenReply(stored, err)
}

// bootstrapWith stores the cluster's first token, whichever API it comes through.
func (s *Service) bootstrapWith(r *route.Request, first Token) (*Token, error) {
	reset, err := readReset(s.config.DataDir)
	if err != nil {
		s.config.Logger.Error("ACL bootstrap is refused until the reset file is mended or removed", "error", err)
		return nil, bootstrapRefusal(r.State)
	}
	b := bootstrapRequest{Token: first, Reset: reset, Secondary: s.config.Primary != nil}
	// Anyone may ask, so a refusal must not cost a write.
	if err := b.allowed(r.State); err != nil {
		return nil, err
	}
	// A reset that names its secret lets in only the holder of that secret, so it may come from anywhere.
	if b.Reset.SecretSHA256 == "" && !r.Privileged() {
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
