package identity

import (
	"cmp"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

type tokenReply struct {
	AccessorID  string
	SecretID    string
	Name        string `json:",omitempty"`
	Description string
	linkedGrants
	Roles []Link `json:",omitempty"`
	// A login may also grant the Nomad API's policies and roles, which an update leaves as they are.
	NomadPolicies  []string `json:",omitempty"`
	NomadRoles     []Link   `json:",omitempty"`
	Rules          string   `json:",omitempty"`
	Legacy         bool     `json:",omitempty"`
	Local          bool
	AuthMethod     string    `json:",omitempty"`
	ExpirationTime time.Time `json:",omitzero"`
	CreateTime     time.Time
	Hash           []byte
	store.Stamp
}

func (t *Token) reply(s *store.Snapshot, reveal bool) tokenReply {
	reply := tokenReply{
		AccessorID: t.AccessorID, SecretID: acl.Hidden, Name: t.Name, Description: t.Description, linkedGrants: t.linked(s),
		Rules: t.Legacy.Rules, Legacy: t.Legacy.Type != "", Local: t.Local, AuthMethod: t.AuthMethod, ExpirationTime: t.ExpirationTime, CreateTime: t.CreateTime,
		Roles: t.roleLinks(s, Consul), NomadRoles: t.roleLinks(s, Nomad), NomadPolicies: t.Nomad.PolicyNames,
		Hash: hashOf(t.Name, t.Description, t.Grants, t.RoleIDs, t.Legacy, t.Local), Stamp: t.Stamp,
	}
	if reveal {
		reply.SecretID = t.SecretID.Reveal()
	}
	return reply
}

// roles returns those of the token's roles that still exist.
func (t *Token) roles(s *store.Snapshot) []*Role {
	var found []*Role
	for _, id := range t.RoleIDs {
		if role := Roles.Get(s, id); role != nil {
			found = append(found, role)
		}
	}
	return found
}

// TokenReply turns the result of a command that stored a token into the Consul API's reply, with the secret.
func (s *Service) TokenReply(t *Token, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return t.reply(s.state(), true), nil
}

// decodeToken returns the token that a request describes, and its ExpirationTTL.
func decodeToken(r *route.Request, decode func(any) error) (Token, time.Duration, error) {
	var body struct {
		AccessorID, SecretID, Name, Description, Rules, AuthMethod string

		Roles          []Link
		Local          bool
		ExpirationTime time.Time
		ExpirationTTL  wire.Duration
		linkedGrants
		aclapi.Tenancy
	}
	if err := decode(&body); err != nil {
		return Token{}, 0, err
	}
	grants, err := body.resolve(r, len(body.Roles))
	if err != nil {
		return Token{}, 0, err
	}
	roleIDs, err := linkIDs("role", body.Roles, func(link Link) string { return cmp.Or(ConsulRole(r.State, link), &Role{}).ID })
	t := Token{
		API: Consul, AccessorID: body.AccessorID, SecretID: acl.Secret(body.SecretID), Name: body.Name, Description: body.Description, AuthMethod: body.AuthMethod,
		Grants: grants, RoleIDs: roleIDs, Legacy: Legacy{Rules: body.Rules}, Local: body.Local, ExpirationTime: body.ExpirationTime.UTC(),
	}
	return t, time.Duration(body.ExpirationTTL), cmp.Or(err, body.Check(), aclapi.CheckLength("Name", t.Name, aclapi.MaxName),
		aclapi.CheckLength("Description", t.Description, aclapi.MaxDescription), checkExpirationTime(t.ExpirationTime))
}

func checkExpirationTime(at time.Time) error {
	if !at.IsZero() && at.Unix() < 0 {
		return wire.BadRequest("Invalid Token: its ExpirationTime is in the past")
	}
	if time.Until(at) > aclapi.MaxLifetime {
		return wire.BadRequest("Invalid Token: its ExpirationTime is more than 100 years away")
	}
	return nil
}

func (s *Service) createToken(r *route.Request) (any, error) {
	t, ttl, err := decodeToken(r, r.DecodeOptional)
	switch {
	case err != nil:
		return nil, err
	case t.AuthMethod != "":
		return nil, wire.BadRequest("Invalid Token: AuthMethod cannot be set")
	case t.Legacy.Rules != "":
		return nil, wire.BadRequest("Rules cannot be specified for this token: put them in a policy")
	case ttl < 0 || ttl > aclapi.MaxLifetime:
		return nil, wire.BadRequest("Invalid ExpirationTTL %s: it must be above zero and at most 100 years", ttl)
	case ttl != 0 && !t.ExpirationTime.IsZero():
		return nil, wire.BadRequest("A token has either an ExpirationTTL or an ExpirationTime")
	}
	fresh := NewToken("")
	t.AccessorID = cmp.Or(t.AccessorID, fresh.AccessorID)
	t.SecretID = cmp.Or(t.SecretID, fresh.SecretID)
	if err := cmp.Or(aclapi.CheckChosenID("AccessorID", t.AccessorID), aclapi.CheckChosenID("SecretID", t.SecretID.Reveal())); err != nil {
		return nil, err
	}
	return s.TokenReply(createToken.Run(r, createTokenRequest{t, ttl}))
}

func (s *Service) updateToken(r *route.Request) (any, error) {
	t, ttl, err := decodeToken(r, r.Decode)
	switch {
	case err != nil:
		return nil, err
	case ttl != 0:
		return nil, wire.BadRequest("An ExpirationTTL can be set only when a token is created")
	}
	if t.AccessorID, _, err = aclapi.TargetID(r, t.AccessorID); err != nil {
		return nil, err
	}
	return s.TokenReply(updateToken.Run(r, t))
}

func (s *Service) cloneToken(r *route.Request) (any, error) {
	var body struct{ Description string }
	if err := r.DecodeOptional(&body); err != nil {
		return nil, err
	}
	if err := cmp.Or(r.RefuseParameters("cas"), aclapi.CheckLength("Description", body.Description, aclapi.MaxDescription)); err != nil {
		return nil, err
	}
	return s.TokenReply(cloneToken.Run(r.Context(), r, cloneTokenRequest{r.PathValue("id"), NewToken(body.Description)}))
}

func removeToken(r *route.Request) (any, error) {
	accessor := r.PathValue("id")
	if accessor == r.Caller.Accessor && !r.Caller.Anonymous {
		return nil, wire.BadRequest("Deletion of the request's authorization token is not permitted")
	}
	return DeleteToken.Run(r, accessor)
}

// wantsSecrets is false for a reader that has no use for secrets, such as the console.
func wantsSecrets(r *route.Request) bool { return !r.Query.Has("redact") }

func (s *Service) readToken(r *route.Request) (any, error) {
	expanded, err := r.Bool("expanded")
	if err != nil {
		return nil, err
	}
	t := consulToken(r.State, r.PathValue("id"), time.Now())
	if t == nil {
		return nil, aclapi.NotFound("token")
	}
	reply := t.reply(r.State, wantsSecrets(r) && r.Allows(acl.ACLWrite.Need()))
	if expanded {
		return s.expand(r.State, t, reply), nil
	}
	return reply, nil
}

type expandedReply struct {
	ExpandedPolicies      []policyReply
	ExpandedRoles         []roleReply
	AgentACLDefaultPolicy string
	AgentACLDownPolicy    string
	ResolvedByAgent       string
	tokenReply
}

func (s *Service) expand(state *store.Snapshot, t *Token, plain tokenReply) expandedReply {
	reply := expandedReply{[]policyReply{}, []roleReply{}, "deny", s.config.DownPolicy, s.config.NodeName, plain}
	if s.config.AllowByDefault {
		reply.AgentACLDefaultPolicy = "allow"
	}
	ids := slices.Clone(t.PolicyIDs)
	for _, role := range t.roles(state) {
		if role.API != Consul {
			continue
		}
		reply.ExpandedRoles = append(reply.ExpandedRoles, role.reply(state))
		ids = append(ids, role.PolicyIDs...)
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if p := Policies.Get(state, id); p != nil {
			reply.ExpandedPolicies = append(reply.ExpandedPolicies, p.reply())
		}
	}
	return reply
}

// readOwnToken does not fall back on the agent's default token, or anyone could read that token's secret.
func readOwnToken(r *route.Request) (any, error) {
	if r.Secret() == "" {
		return nil, &guard.UnknownTokenError{Reason: "the request carried no token"}
	}
	t, err := LiveToken(r.State, r.Secret(), time.Now())
	if err == nil {
		return t.reply(r.State, true), nil
	}
	// A token that a secondary accepts but does not have is not replicated yet, so the primary answers.
	if toPrimary := r.CheckPrimary(); toPrimary != nil {
		if unknown := r.Identify(); unknown == nil && !r.Caller.Recovery {
			return nil, toPrimary
		}
	}
	return nil, err
}

// tokenFilters are the parameters that narrow the list of tokens.
var tokenFilters = map[string]func(t *Token, value string) bool{
	"policy":     func(t *Token, id string) bool { return slices.Contains(t.PolicyIDs, id) },
	"role":       func(t *Token, id string) bool { return slices.Contains(t.RoleIDs, id) },
	"authmethod": func(t *Token, name string) bool { return t.AuthMethod == name },
	"servicename": func(t *Token, name string) bool {
		return slices.Contains(t.ServiceNames(), name)
	},
}

func listTokens(r *route.Request) (any, error) {
	listed := consulTokens(r.State, time.Now())
	filters := 0
	for name, matches := range tokenFilters {
		if value := r.Query.Get(name); value != "" {
			listed = slices.DeleteFunc(listed, func(t *Token) bool { return !matches(t, value) })
			filters++
		}
	}
	if filters > 1 {
		return nil, wire.BadRequest("A list of tokens can only filter by one of ?policy, ?role, ?servicename and ?authmethod")
	}
	reveal := wantsSecrets(r) && r.Allows(acl.ACLWrite.Need())
	replies := make([]tokenReply, len(listed))
	for i, t := range listed {
		replies[i] = t.reply(r.State, reveal)
	}
	return route.Filter(r, replies)
}
