package nodeapi

import (
	"context"
	"net/http"
	"time"

	"muster/internal/acl"
	"muster/internal/api/link"
)

// IdentityPath is where a node has the leader sign a workload identity.
const IdentityPath = "/v1/muster/node/identity"

// ConsulIdentity is the name of the identity that a task logs in to Consul with.
const ConsulIdentity = "consul_default"

// ConsulDefaults are the identities for logging in to Consul where a job names none. They are set in Nomad's consul block.
type ConsulDefaults struct {
	Service DefaultIdentity `key:"service_identity" json:"ServiceIdentity"`
	Task    DefaultIdentity `key:"task_identity" json:"TaskIdentity"`
}

// A DefaultIdentity is what a workload shows to Consul's auth method. One without an audience is not given.
type DefaultIdentity struct {
	Audience []string `key:"aud"`
	TTL      time.Duration
}

// An IdentityRequest names one identity of a task, or the identity of a service.
type IdentityRequest struct {
	AllocID, Task, Name string
	Service             string `json:",omitempty"` // asks for that service's identity, in place of the task's
}

// An IdentityReply is a signed identity. Expires is zero for one without a ttl.
type IdentityReply struct {
	JWT     string
	Expires time.Time
}

// FetchIdentity has the leader sign one identity of a task on the node. The
// task's own is named "default". expires is zero for an identity without a ttl.
func FetchIdentity(ctx context.Context, servers *link.Link, allocID, task, identityName string) (jwt acl.Secret, expires time.Time, err error) {
	return fetchIdentity(ctx, servers, IdentityRequest{AllocID: allocID, Task: task, Name: identityName})
}

// FetchConsulIdentity has the leader sign the identity that a service or, for "", a task
// logs in to Consul with. It is empty if neither the job nor the servers give one.
func FetchConsulIdentity(ctx context.Context, servers *link.Link, allocID, task, service string) (acl.Secret, error) {
	jwt, _, err := fetchIdentity(ctx, servers, IdentityRequest{AllocID: allocID, Task: task, Name: ConsulIdentity, Service: service})
	return jwt, err
}

func fetchIdentity(ctx context.Context, servers *link.Link, asked IdentityRequest) (jwt acl.Secret, expires time.Time, err error) {
	var reply IdentityReply
	_, err = servers.Call(ctx, link.Call{Method: http.MethodPut, Path: IdentityPath, Body: asked}, &reply)
	return acl.Secret(reply.JWT), reply.Expires, err
}
