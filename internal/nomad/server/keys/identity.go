package keys

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const (
	algorithm = jose.RS256
	// audience is that of the identities that the Nomad API accepts.
	audience    = "nomadproject.io"
	maxJWTBytes = 16 << 10
)

// claims are what an identity says, under the names that Nomad documents.
type claims struct {
	jwt.Claims
	Namespace string `json:"nomad_namespace"`
	JobID     string `json:"nomad_job_id"` // a periodic or dispatched job has its parent's
	AllocID   string `json:"nomad_allocation_id"`
	Task      string `json:"nomad_task,omitempty"`
	Service   string `json:"nomad_service,omitempty"`

	// Only an identity for Vault has these.
	VaultRole      string            `json:"vault_role,omitempty"`
	VaultNamespace string            `json:"vault_namespace,omitempty"`
	Extra          map[string]string `json:"extra_claims,omitempty"`
}

// issue signs an identity for a task or a service of a live allocation on the calling node.
func (ring *Ring) issue(r *route.Request) (any, error) {
	var asked nodeapi.IdentityRequest
	if err := r.Decode(&asked); err != nil {
		return nil, err
	}
	s, err := ring.Ready(r)
	if err != nil {
		return nil, err
	}
	a := state.Allocs.Get(s, asked.AllocID)
	if a == nil || a.NodeID != r.AgentName() || a.Ended() {
		return nil, wire.NotFound("this node has no live allocation %.64q", asked.AllocID)
	}
	spec := a.Spec(s)
	group := spec.LookupTaskGroup(a.Group)
	id := identityOf(group, asked.Task, asked.Name)
	if asked.Name == nodeapi.ConsulIdentity || asked.Service != "" {
		id, err = consulIdentity(ring.Consul, group, asked)
		if id == nil {
			return nodeapi.IdentityReply{}, err
		}
	} else if id == nil {
		return nil, wire.NotFound("the allocation has no task %.128q with an identity %.128q", asked.Task, asked.Name)
	}
	now := time.Now()
	c := ring.taskClaims(a, spec, asked.Task, id, now)
	if asked.Service != "" {
		c.Task = ""
		c.Service = asked.Service
		c.Subject = strings.Join([]string{ring.Region, c.Namespace, c.JobID, a.Group, asked.Service, "consul-service"}, ":")
	}
	ring.addVaultClaims(&c, id, a, spec, state.Nodes.Get(s, a.NodeID))
	var reply nodeapi.IdentityReply
	if id.TTL > 0 {
		c.Expiry = jwt.NewNumericDate(now.Add(max(id.TTL, time.Second))) // claims count in whole seconds
		reply.Expires = c.Expiry.Time()
	}
	reply.JWT, err = sign(Active(s), c)
	return reply, err
}

func (ring *Ring) taskClaims(a *state.Alloc, spec *api.Job, task string, id *api.WorkloadIdentity, now time.Time) claims {
	jobID := state.ClaimedJobID(spec)
	return claims{Namespace: a.Job.Namespace, JobID: jobID, AllocID: a.ID, Task: task, Claims: jwt.Claims{
		ID: uuid.NewString(), Issuer: ring.Issuer, Audience: id.Audience, IssuedAt: jwt.NewNumericDate(now), NotBefore: jwt.NewNumericDate(now),
		Subject: strings.Join([]string{ring.Region, a.Job.Namespace, jobID, a.Group, task, id.Name}, ":"),
	}}
}

func identityOf(group *api.TaskGroup, task, name string) *api.WorkloadIdentity {
	for _, t := range group.Tasks {
		for _, id := range slices.Concat([]*api.WorkloadIdentity{t.Identity}, t.Identities) {
			if t.Name == task && id.Name == name {
				return id
			}
		}
	}
	return nil
}

func sign[C claims | introClaims](k *Key, c C) (string, error) {
	private, err := x509.ParsePKCS1PrivateKey(k.Signing)
	if err != nil {
		return "", fmt.Errorf("root key %s: %w", k.KeyID, err)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: jose.JSONWebKey{Key: private, KeyID: k.KeyID}}, new(jose.SignerOptions).WithType("JWT"))
	if err != nil {
		return "", err
	}
	return jwt.Signed(signer).Claims(c).Serialize()
}

// Rights is the identity.WorkloadLookup. No reason that it gives holds any part of the token.
func Rights(s *store.Snapshot, token acl.Secret, now time.Time) (identity.Rights, error) {
	if len(token) > maxJWTBytes {
		return identity.Rights{}, &guard.UnknownTokenError{Reason: "it is too long for a workload identity"}
	}
	c, err := verify(s, token)
	a := state.Allocs.Get(s, c.AllocID)
	expires := c.Expiry.Time()
	switch {
	case err != nil:
	case !c.Audience.Contains(audience):
		err = fmt.Errorf("the identity's aud does not hold %q", audience)
	case c.Task == "":
		err = errors.New("the identity is a service's, which is only for logging in to Consul")
	case !expires.IsZero() && !now.Before(expires):
		err = fmt.Errorf("the identity expired at %s", expires.UTC().Format(time.RFC3339))
	case a == nil || a.Ended():
		err = fmt.Errorf("the identity's allocation %s has ended", c.AllocID)
	default:
		return identity.WorkloadRights(s, a.ID, identity.JobACL{Namespace: c.Namespace, JobID: c.JobID, Group: a.Group, Task: c.Task}, expires), nil
	}
	return identity.Rights{}, &guard.UnknownTokenError{Reason: err.Error()}
}

// verify checks the signature of a token of any length; its callers bound the length. If a login
// accepted an identity that verify refuses, it would give a token that never ends.
func verify(s *store.Snapshot, token acl.Secret) (claims, error) { return verifyAs[claims](s, token) }

func verifyAs[C claims | introClaims](s *store.Snapshot, token acl.Secret) (c C, _ error) {
	parsed, err := jwt.ParseSigned(token.Reveal(), []jose.SignatureAlgorithm{algorithm})
	if err != nil {
		return c, errors.New("it is not a workload identity")
	}
	k := Table.Get(s, parsed.Headers[0].KeyID)
	if k == nil {
		return c, errors.New("the key that signed the identity is not in the keyring")
	}
	public, err := x509.ParsePKCS1PublicKey(k.Public)
	if err == nil {
		err = parsed.Claims(public, &c)
	}
	if err != nil {
		return c, errors.New("the identity's signature is wrong")
	}
	return c, nil
}
