package identity

import (
	"cmp"
	"fmt"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

type nomadTokenStub struct {
	AccessorID, Name string
	Type             TokenType
	Policies         []string
	Roles            []Link
	Global           bool
	Hash             []byte
	CreateTime       time.Time
	ExpirationTime   *time.Time
	store.Stamp
}

type nomadToken struct {
	nomadTokenStub
	SecretID      string
	ExpirationTTL wire.Duration `json:",omitzero"`
	// These are for a token that a login made. An update leaves them as they are.
	AuthMethod string       `json:",omitempty"`
	Consul     consulGrants `json:",omitzero"`
}

// consulGrants are what the Consul API's binding rules granted.
type consulGrants struct {
	linkedGrants
	Roles []Link `json:",omitempty"`
}

// nomadFields is nomadReply without the secret, and without what comes from other rows.
func (t *Token) nomadFields() nomadToken {
	stub := nomadTokenStub{
		AccessorID: t.AccessorID, Name: cmp.Or(t.Name, t.Description), Type: cmp.Or(t.Nomad.Type, Client), Policies: t.Nomad.PolicyNames,
		Global: t.Nomad.Global, Hash: hashOf(t.Name, t.Nomad, t.RoleIDs), CreateTime: t.CreateTime.UTC(), Stamp: t.Stamp,
	}
	if !t.ExpirationTime.IsZero() {
		stub.ExpirationTime = new(t.ExpirationTime.UTC())
	}
	return nomadToken{nomadTokenStub: stub, ExpirationTTL: wire.Duration(t.Nomad.TTL), AuthMethod: t.AuthMethod}
}

// nomadReply returns a token of either API as Nomad shows it.
func (t *Token) nomadReply(s *store.Snapshot) nomadToken {
	reply := t.nomadFields()
	reply.Roles = t.roleLinks(s, Nomad)
	reply.SecretID = t.SecretID.Reveal()
	if t.AuthMethod != "" {
		reply.Consul = consulGrants{t.linked(s), t.roleLinks(s, Consul)}
	}
	return reply
}

// NomadTokenReply is TokenReply for the Nomad API.
func (s *Service) NomadTokenReply(t *Token, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return t.nomadReply(s.state()), nil
}

func decodeNomadToken(r *route.Request) (Token, error) {
	var body nomadToken
	if err := r.Decode(&body); err != nil {
		return Token{}, err
	}
	linked := len(body.Policies)+len(body.Roles) > 0
	switch {
	case body.AccessorID != "" && r.PathValue("id") != "" && body.AccessorID != r.PathValue("id"):
		return Token{}, wire.BadRequest("ACL token accessor does not match request path")
	case body.Type != Client && body.Type != Management:
		return Token{}, wire.BadRequest("Invalid token: token type must be client or management")
	case body.Type == Client && !linked:
		return Token{}, wire.BadRequest("Invalid token: client token missing policies or roles")
	case body.Type == Management && linked:
		return Token{}, wire.BadRequest("Invalid token: management token cannot be associated with policies or roles")
	}
	names, err := policyNameList(body.Policies, len(body.Roles))
	if err = cmp.Or(err, aclapi.CheckLength("Name", body.Name, aclapi.MaxName)); err != nil {
		return Token{}, err
	}
	roleIDs, err := linkIDs("role", body.Roles, func(link Link) string { return cmp.Or(NomadRole(r.State, link), &Role{}).ID })
	return Token{
		API: Nomad, AccessorID: cmp.Or(r.PathValue("id"), body.AccessorID), SecretID: acl.Secret(body.SecretID), Name: body.Name, RoleIDs: roleIDs,
		ExpirationTime: *cmp.Or(body.ExpirationTime, &time.Time{}), Nomad: NomadFields{body.Type, names, body.Global, time.Duration(body.ExpirationTTL)},
	}, err
}

func (s *Service) writeNomadToken(r *route.Request) (any, error) {
	t, err := decodeNomadToken(r)
	switch {
	case err != nil:
	case t.AccessorID == "":
		if t.SecretID != "" {
			r.Warn("SecretID has no effect without an AccessorID")
		}
		fresh := NewToken("")
		t.AccessorID, t.SecretID = fresh.AccessorID, fresh.SecretID
	case t.SecretID == "" || liveNomadToken(r.State, t.AccessorID, time.Now()) != nil:
		return s.NomadTokenReply(updateNomadToken.Run(r, t))
	case t.Nomad.Type == Management:
		err = wire.BadRequest("Invalid token: cannot upload management tokens")
	default:
		err = cmp.Or(aclapi.CheckChosenID("AccessorID", t.AccessorID), aclapi.CheckChosenID("SecretID", t.SecretID.Reveal()))
	}
	if err = cmp.Or(err, s.checkLifetime(t)); err != nil {
		return nil, err
	}
	creation := createTokenRequest{Token: t}
	if t.ExpirationTime.IsZero() {
		creation.TTL = t.Nomad.TTL
	}
	return s.NomadTokenReply(createToken.Run(r, creation))
}

// checkLifetime holds a new token's expiry to the configured bounds. An ExpirationTime wins over a TTL.
func (s *Service) checkLifetime(t Token) error {
	lifetime := t.Nomad.TTL
	if !t.ExpirationTime.IsZero() {
		lifetime = time.Until(t.ExpirationTime)
	} else if lifetime == 0 {
		return nil
	}
	switch {
	case lifetime < s.config.MinTTL:
		return wire.BadRequest("Invalid token: expiration time cannot be less than %s in the future (acl.token_min_expiration_ttl)", s.config.MinTTL)
	case lifetime > s.config.MaxTTL:
		return wire.BadRequest("Invalid token: expiration time cannot be more than %s in the future (acl.token_max_expiration_ttl)", s.config.MaxTTL)
	}
	return nil
}

func removeNomadToken(r *route.Request) (any, error) {
	_, err := DeleteNomadToken.Run(r, r.PathValue("id"))
	return nil, err
}

func readNomadToken(r *route.Request) (any, error) {
	t := liveNomadToken(r.State, r.PathValue("id"), time.Now())
	if err := requireHeld(r, t != nil && t == ownToken(r), nomadTokensTopic); err != nil {
		return nil, err
	}
	if t == nil {
		return nil, errNoNomadToken
	}
	reply := t.nomadReply(r.State)
	if !wantsSecrets(r) {
		reply.SecretID = acl.Hidden
	}
	return reply, nil
}

func readOwnNomadToken(r *route.Request) (any, error) {
	if err := r.Identify(); err != nil {
		return nil, err
	}
	r.SetIndex(r.Caller.Index)
	if r.Caller.Anonymous {
		return nomadToken{nomadTokenStub: nomadTokenStub{AccessorID: nomadAnonymous, Name: "Anonymous Token", Type: Client, Policies: []string{nomadAnonymous}}}, nil
	}
	t := ownToken(r)
	if t == nil {
		return nil, errNoNomadToken
	}
	reply := t.nomadReply(r.State)
	if r.Caller.Authorizer == acl.Unrestricted {
		reply.Type = Management
	}
	return reply, nil
}

func listNomadTokens(r *route.Request) (any, error) {
	onlyGlobal, err := r.Bool("global")
	if err != nil {
		return nil, err
	}
	r.SetIndex(r.State.IndexOf(store.Exactly(nomadTokensTopic)))
	var stubs []nomadTokenStub
	now := time.Now()
	for t := range Tokens.Scan(r.State, "") {
		if t.API == Nomad && !expired(t.ExpirationTime, now) && hasIDPrefix(r, t.AccessorID) && (t.Nomad.Global || !onlyGlobal) {
			stubs = append(stubs, t.nomadReply(r.State).nomadTokenStub)
		}
	}
	return route.FilteredPage(r, stubs, func(t nomadTokenStub) string {
		if r.Query.Get("prefix") != "" {
			return t.AccessorID
		}
		return fmt.Sprintf("%020d.%s", t.CreateIndex, t.AccessorID)
	})
}
