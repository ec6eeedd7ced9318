package enrol

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/ops/member"
)

// The paths of the routes for operators.
const (
	InvitationsPath = "/v1/muster/cluster/invitations"
	InvitationPath  = "/v1/muster/cluster/invitation/"
	EvictPath       = "/v1/muster/cluster/evict/"
	RotatePath      = "/v1/muster/cluster/rotate"
	StatusPath      = "/v1/muster/cluster/status"
)

// Routes returns the routes for operators. A machine is sent tokens and jobs' secrets, so changing who is one takes acl:write.
func (s *Service) Routes() []route.Route {
	read := []acl.Need{acl.OperatorRead.Need()}
	write := []acl.Need{acl.ACLWrite.Need()}
	return []route.Route{
		{Pattern: "PUT " + InvitationsPath, Doc: "Make an invitation", Needs: write, MaxBody: maxRequest, Handle: s.invite},
		{Pattern: "GET " + InvitationsPath, Doc: "List the invitations that can be used", Needs: []acl.Need{acl.ACLRead.Need()}, Handle: listInvitations},
		{Pattern: "GET " + InvitationPath + "{id}", Doc: "Read an invitation, without its secret", Needs: []acl.Need{acl.ACLRead.Need()}, Handle: readInvitation},
		{Pattern: "DELETE " + InvitationPath + "{id}", Doc: "Revoke an invitation", Needs: write, Handle: s.revokeInvitation},
		{Pattern: "PUT " + EvictPath + "{name}", Doc: "Shut a machine out, and replace the keys that it has", Needs: write, Handle: s.evictNamed},
		{Pattern: "PUT " + RotatePath, Doc: "Replace the agents' CA or the gossip key", Needs: write, MaxBody: maxRequest, Handle: s.rotateKeys},
		{Pattern: "GET " + StatusPath, Doc: "List the machines, with their versions and certificates", Needs: read, Filters: []acl.Permission{acl.NodeRead}, Handle: s.status},
	}
}

// An InvitationRequest asks for an invitation. Zero fields have their defaults.
type InvitationRequest struct {
	Server      bool
	TTL         wire.Duration
	Uses        int
	Description string
}

// NewInvitation is the reply to an InvitationRequest, and the only one with the secret.
type NewInvitation struct {
	Invitation
	Code string `json:"Invitation"`
}

func (s *Service) invite(r *route.Request) (any, error) {
	var asked InvitationRequest
	if err := r.DecodeOptional(&asked); err != nil {
		return nil, err
	}
	ttl := cmp.Or(time.Duration(asked.TTL), DefaultInvitationTTL)
	uses := cmp.Or(asked.Uses, 1)
	t, err := s.trustIn(r.State)
	switch {
	case err != nil:
		return nil, err
	case ttl < time.Second || ttl > maxInvitationTTL:
		return nil, wire.BadRequest("TTL must be from 1s to %s", maxInvitationTTL)
	case uses < 1 || uses > maxUses:
		return nil, wire.BadRequest("Uses must be from 1 to %d", maxUses)
	case len(asked.Description) > maxDescription:
		return nil, wire.BadRequest("Description can have at most %d bytes", maxDescription)
	}
	code, err := s.newCode(t)
	if err != nil {
		return nil, err
	}
	i := Invitation{
		ID: uuid.NewString(), SecretDigest: digest(code.secret[:]), Server: asked.Server, Description: asked.Description,
		Uses: uses, UsesLeft: uses, Expires: time.Now().Add(ttl).UTC(), CreatedBy: r.Caller.Accessor,
	}
	_, err = invite.Run(r.Context(), r, i)
	return NewInvitation{i, code.reveal()}, err
}

func (s *Service) newCode(t *Trust) (Code, error) {
	root, err := x509.ParseCertificate(t.CA.Root)
	if err != nil {
		return Code{}, err
	}
	code := Code{pin: keyOf(root)}
	rand.Read(code.secret[:])
	for _, server := range s.liveServers() {
		address, err := netip.ParseAddrPort(member.ClusterAddress(server))
		if err == nil && len(code.servers) < maxCodeServers {
			code.servers = append(code.servers, address)
		}
	}
	return code, nil
}

func listInvitations(r *route.Request) (any, error) {
	list := []*Invitation{}
	for i := range invitations.Scan(r.State, "") {
		if i.usable(time.Now()) {
			list = append(list, i)
		}
	}
	slices.SortStableFunc(list, func(a, b *Invitation) int { return a.Expires.Compare(b.Expires) })
	return list, nil
}

func readInvitation(r *route.Request) (any, error) {
	if i := invitations.Get(r.State, r.PathValue("id")); i.usable(time.Now()) {
		return i, nil
	}
	return nil, errNoInvitation
}

func (s *Service) revokeInvitation(r *route.Request) (any, error) {
	if _, err := readInvitation(r); err != nil {
		return nil, err
	}
	return revoke.Run(r.Context(), r, r.PathValue("id"))
}

// An Outcome says how a rotation has ended.
type Outcome struct {
	Server bool `json:",omitempty"` // the evicted machine was one
	// Invitation is the ID of the one that the evicted machine joined with, if that can still be used.
	Invitation string `json:",omitempty"`
	// Finished is false if the rotation still goes on, as after a change of leader.
	Finished bool
	// Behind names the machines that lack the new keys. Each gets them when its agent reaches the leader.
	Behind []string
}

func (s *Service) evictNamed(r *route.Request) (any, error) {
	if _, err := s.trustIn(r.State); err != nil {
		return nil, err
	}
	m := named(r.State, r.PathValue("name"))
	switch {
	case m == nil:
		return nil, wire.NotFound("No machine is named %.200q: `muster cluster status` lists them", r.PathValue("name"))
	case m.Server && !slices.ContainsFunc(s.Server.Peers(), func(p cluster.Peer) bool { return p.Voter && p.ID != m.NodeID }):
		return nil, wire.Conflict("%s is the only server with a vote, and cannot be evicted: invite another, start it, and wait until `muster cluster status` shows its vote", m.Name)
	case strings.EqualFold(m.Name, r.AgentName()):
		return nil, wire.Conflict("This request came through the agent of %s, which has now seen its token. Evict it from another machine", m.Name)
	}
	if err := s.evict(r.Context(), m); err != nil {
		return nil, err
	}
	outcome := s.awaitRotation(r.Context())
	outcome.Server = m.Server
	if invitations.Get(s.state(), m.Invitation).usable(time.Now()) {
		outcome.Invitation = m.Invitation
	}
	return outcome, nil
}

// A RotationRequest says which keys to replace.
type RotationRequest struct{ CA, Gossip bool }

func (s *Service) rotateKeys(r *route.Request) (any, error) {
	var asked RotationRequest
	if err := r.Decode(&asked); err != nil {
		return nil, err
	}
	if _, err := s.trustIn(r.State); err != nil {
		return nil, err
	}
	if !asked.CA && !asked.Gossip {
		return nil, wire.BadRequest("Set CA, Gossip or both")
	}
	if err := s.rotate(r.Context(), asked); err != nil {
		return nil, err
	}
	return s.awaitRotation(r.Context()), nil
}

// awaitRotation returns once the live agents have dropped the old keys.
func (s *Service) awaitRotation(ctx context.Context) Outcome {
	ctx, cancel := context.WithTimeout(ctx, (rotationSteps+2)*stepWait)
	defer cancel()
	state := s.state()
	for TrustIn(state).isRotating() {
		if !s.Server.Leading() || s.Server.Store().Wait(ctx, state, trusts.Topic()) != nil {
			return Outcome{}
		}
		state = s.state()
	}
	version := TrustIn(state).Version
	s.awaitAgents(ctx, version)
	outcome := Outcome{Finished: true}
	for m := range machinesByName.Scan(state, "") {
		if !s.hasConfirmed(m.Key, version) {
			outcome.Behind = append(outcome.Behind, m.Name)
		}
	}
	return outcome
}
