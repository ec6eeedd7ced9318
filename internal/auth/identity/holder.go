package identity

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// A Holder is a token, or the tasks that a policy is bound to, with its rights. It holds no secret.
type Holder struct {
	API            API
	AccessorID     string // empty for the tasks that a policy is bound to
	Description    string
	Unrestricted   bool         `json:",omitempty"`
	AllowByDefault bool         `json:",omitempty"`
	Sources        []RuleSource `json:",omitempty"`
	Limit          *Limit       `json:",omitempty"`
	Roles          []HeldRole   `json:"-"`
}

// A HeldRole is one of a holder's roles, with those of the holder's Sources that it brings.
type HeldRole struct {
	Name    string
	Sources []RuleSource
}

// DependsOn reports whether source is among the holder's rules, or its Limit's.
func (h Holder) DependsOn(source RuleSource) bool {
	return slices.Contains(h.Sources, source) || h.Limit != nil && slices.Contains(slices.Concat(h.Limit.Sources, h.Limit.Granted), source)
}

// Replacing returns the holder as it would be if before were rewritten as after.
func (h Holder) Replacing(before, after RuleSource) Holder {
	replace := func(sources []RuleSource) []RuleSource {
		sources = slices.Clone(sources)
		if i := slices.Index(sources, before); i >= 0 {
			sources[i] = after
		}
		return sources
	}
	h.Sources = replace(h.Sources)
	if h.Limit != nil {
		h.Limit = &Limit{Submitter: h.Limit.Submitter, Sources: replace(h.Limit.Sources), Granted: replace(h.Limit.Granted)}
	}
	return h
}

// Reaches reports whether h can call the API that checks permission. Tokens can
// call both APIs. Tasks and anonymous callers can call only their own.
func (h Holder) Reaches(permission acl.Permission) bool {
	return h.AccessorID != "" && !isAnonymous(h.AccessorID) || (h.API == Nomad) == permission.Resource().IsNomad()
}

// HolderOf returns a Holder with those rights, under this agent's default policy.
func (s *Service) HolderOf(api API, description string, rights Rights) Holder {
	return Holder{
		API: api, AccessorID: rights.Accessor, Description: description,
		Unrestricted: rights.Unrestricted, AllowByDefault: s.config.AllowByDefault, Sources: rights.Sources, Limit: rights.Limit,
	}
}

func (s *Service) tokenHolder(state *store.Snapshot, t *Token) Holder {
	h := s.HolderOf(t.API, cmp.Or(t.Name, t.Description), s.config.tokenRights(state, t, s.config.Datacenter))
	for _, id := range t.RoleIDs {
		if role := Roles.Get(state, id); role != nil {
			alone := Token{RoleIDs: []string{id}}
			h.Roles = append(h.Roles, HeldRole{role.Name, alone.OwnRights(state, s.config.Datacenter).Sources})
		}
	}
	return h
}

// Holder returns the live token of either API that has that accessor, or a 404.
func (s *Service) Holder(state *store.Snapshot, accessor string) (Holder, error) {
	switch t := Tokens.Get(state, accessor); {
	case !s.config.Enabled:
		return Holder{}, aclapi.ErrDisabled
	case accessor == nomadAnonymous:
		rights, err := s.config.nomadRights(state, anonymousSecret, time.Now())
		return s.HolderOf(Nomad, "Anonymous Token", rights), err
	case t != nil && !expired(t.ExpirationTime, time.Now()):
		return s.tokenHolder(state, t), nil
	}
	return Holder{}, wire.NotFound("No live token has that AccessorID")
}

// Holders yields the live tokens of both APIs, then the tasks that policies are bound to.
func (s *Service) Holders(state *store.Snapshot) (iter.Seq[Holder], error) {
	anonymous, err := s.Holder(state, nomadAnonymous)
	return func(yield func(Holder) bool) {
		now := time.Now()
		for t := range Tokens.Scan(state, "") {
			if !expired(t.ExpirationTime, now) && !yield(s.tokenHolder(state, t)) {
				return
			}
		}
		if len(anonymous.Sources) > 0 && !yield(anonymous) {
			return
		}
		for p := range Policies.Scan(state, "") {
			if p.JobACL == (JobACL{}) {
				continue
			}
			if !yield(s.HolderOf(Nomad, p.JobACL.Tasks(), BoundRights(state, p.JobACL))) {
				return
			}
		}
	}, err
}

// Tasks describes the tasks that a policy with this JobACL is bound to.
func (j JobACL) Tasks() string {
	return "the tasks of " + strings.TrimRight(strings.Join([]string{j.Namespace, j.JobID, j.Group, j.Task}, "/"), "/")
}

// Policies returns the rules of both APIs' policies with that name or, if it is empty, of all.
func (s *Service) Policies(state *store.Snapshot, name string) ([]RuleSource, error) {
	if !s.config.Enabled {
		return nil, aclapi.ErrDisabled
	}
	sources := []RuleSource{}
	for p := range policiesByName.Scan(state, "") {
		if name == "" || nameKey(p.API, name) == nameKey(p.API, p.Name) {
			sources = append(sources, p.Source())
		}
	}
	return sources, nil
}

// AllowsByDefault reports whether the default policy is allow.
func (s *Service) AllowsByDefault() bool { return s.config.AllowByDefault }

// HasAccessor reports whether accessor is a stored token's, or that of Nomad's anonymous caller.
func HasAccessor(state *store.Snapshot, accessor string) bool {
	return accessor == nomadAnonymous || Tokens.Get(state, accessor) != nil
}

// OnTokenDeleted makes hook run inside each command that deletes a token.
// The name orders hooks, as in store.Table.OnChange. Call it only from init.
func OnTokenDeleted(name string, hook func(tx *store.Tx, accessor string)) {
	Tokens.OnChange(name, func(tx *store.Tx, before, after *Token) {
		if after == nil {
			hook(tx, before.AccessorID)
		}
	})
}
