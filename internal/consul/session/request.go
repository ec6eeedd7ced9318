package session

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/google/uuid"

	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
)

const (
	defaultLockDelay = 15 * time.Second
	maxTTL           = 24 * time.Hour
	maxChecks        = 256
)

// A createRequest is the body of PUT /v1/session/create.
type createRequest struct {
	Name, Node, TTL    string
	Behavior           Behavior
	LockDelay          lockDelay
	Checks, NodeChecks []string // Checks is the older name
	ServiceChecks      []ServiceCheck
}

// session returns the session that the request asks for, with a new ID and the defaults filled in, or refuses the request.
func (body createRequest) session(minTTL time.Duration) (Session, error) {
	session := Session{
		ID:            uuid.NewString(),
		Name:          body.Name,
		Node:          body.Node,
		LockDelay:     time.Duration(body.LockDelay),
		Behavior:      cmp.Or(body.Behavior, Release),
		TTL:           body.TTL,
		NodeChecks:    []string{catalog.SerfCheckID},
		ServiceChecks: body.ServiceChecks,
	}
	if body.Checks != nil || body.NodeChecks != nil { // even an empty list replaces the default
		session.NodeChecks = append([]string{}, body.NodeChecks...)
		session.NodeChecks = append(session.NodeChecks, body.Checks...)
	}
	if body.TTL != "" {
		lifetime, err := time.ParseDuration(body.TTL)
		if err != nil {
			return Session{}, wire.BadRequest("Invalid Session TTL %.64q: give a unit, as in 30s", body.TTL)
		}
		session.Lifetime = lifetime
	}
	return session, session.validate(minTTL)
}

func (s *Session) validate(minTTL time.Duration) error {
	switch {
	case s.Lifetime != 0 && (s.Lifetime < minTTL || s.Lifetime > maxTTL):
		return wire.BadRequest("Invalid Session TTL '%v', must be between [%v=%v]", s.Lifetime, minTTL, maxTTL)
	case s.Behavior != Release && s.Behavior != Delete:
		return wire.BadRequest("Invalid Behavior setting %.64q: use release or delete", s.Behavior)
	case s.LockDelay < 0:
		return wire.BadRequest("Invalid LockDelay %v: it is negative", s.LockDelay)
	case len(s.checkIDs()) > maxChecks:
		return wire.BadRequest("A session has %d checks, limit %d", len(s.checkIDs()), maxChecks)
	}
	return cmp.Or(catalog.ValidateName("node name", s.Node), catalog.ValidateName("session name", s.Name))
}

// A lockDelay is a duration in a request. As in Consul, a number below 1,000 means seconds.
type lockDelay wire.Duration

func (d *lockDelay) UnmarshalJSON(data []byte) error {
	var seconds uint16
	err := json.Unmarshal(data, &seconds)
	if err == nil && seconds < 1000 && string(data) != "null" {
		*d = lockDelay(time.Duration(seconds) * time.Second)
		return nil
	}
	return (*wire.Duration)(d).UnmarshalJSON(data)
}
