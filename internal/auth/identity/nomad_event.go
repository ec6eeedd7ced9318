package identity

import "muster/internal/store"

// Observed are the tables whose changes the event stream may report.
var Observed = []store.Observable{Tokens, Policies, Roles}

// An EventPayload is the part of an event's payload that holds a token, a policy or a role, as Nomad shows it.
type EventPayload struct {
	ACLToken  *nomadToken       `json:",omitempty"`
	ACLPolicy *nomadPolicyReply `json:",omitempty"`
	ACLRole   *nomadRoleReply   `json:",omitempty"`
}

// EventPayload leaves SecretID empty and, as Nomad does, gives the roles by ID alone.
func (t *Token) EventPayload() EventPayload {
	reply := t.nomadFields()
	for _, id := range t.RoleIDs {
		reply.Roles = append(reply.Roles, Link{ID: id})
	}
	return EventPayload{ACLToken: &reply}
}

// EventPayload has the policy with its rules.
func (p *Policy) EventPayload() EventPayload {
	return EventPayload{ACLPolicy: &nomadPolicyReply{p.nomadStub(), p.Rules}}
}

// EventPayload has the role with its policies' names.
func (role *Role) EventPayload() EventPayload { return EventPayload{ACLRole: new(role.nomadReply())} }
