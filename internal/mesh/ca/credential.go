package ca

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/lib/wait"
)

// RotationSpread is how long the agents take to ask for new certificates after
// a rotation, so that they do not all ask at once. Old ones work meanwhile.
const RotationSpread = 10 * time.Second

// A credential is a certificate with its key, which was made on this agent.
type credential struct {
	Signed
	key         acl.Secret
	requestedAt time.Time
	jitter      float64 // random, from 0 to 1, so that certificates are not all renewed at once
}

// requestCertificate makes a key, and uses call to have the leader sign it for the names in template.
func requestCertificate(ctx context.Context, servers *link.Link, call link.Call, template *x509.CertificateRequest) (*credential, error) {
	key, err := newKey(defaultKeyType, 0)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, template, key)
	if err != nil {
		return nil, err
	}
	c := &credential{requestedAt: time.Now(), jitter: mathrand.Float64()}
	call.Method = http.MethodPut
	call.Body = newSignRequest(der)
	if _, err := servers.Call(ctx, call, &c.Signed); err != nil {
		return nil, err
	}
	if !c.valid(time.Now()) {
		return nil, fmt.Errorf("a new certificate expired at %v by this agent's clock: check the clocks", c.ValidBefore)
	}
	c.key, err = encodeKey(key)
	return c, err
}

func (c *credential) valid(now time.Time) bool { return c != nil && now.Before(c.ValidBefore) }

// renewalTime returns when to replace c: at 60 to 80% of its life, or within spread of its root's retirement.
func (c *credential) renewalTime(roots *rootsState, spread time.Duration) time.Time {
	due := c.requestedAt.Add(time.Duration((0.6 + 0.2*c.jitter) * float64(c.ValidBefore.Sub(c.requestedAt))))
	// Roots that were fetched before c was requested may be older than c's root, so they show no rotation.
	if roots.ActiveRootID != c.RootID && roots.at.After(c.requestedAt) {
		if !slices.ContainsFunc(roots.Roots, func(r *Root) bool { return r.ID == c.RootID }) {
			spread = 0 // its root has gone, as after a restore, so no peer accepts it any more
		}
		return wait.Sooner(due, roots.since.Add(time.Duration(c.jitter*float64(spread))))
	}
	return due
}

// newRenewalBackoff returns the pauses between failed requests for a certificate.
// With the jitter, the first is at most a second and the longest about a minute.
func newRenewalBackoff() *wait.Backoff {
	return wait.NewBackoff(650*time.Millisecond, 42*time.Second).WithJitter()
}
