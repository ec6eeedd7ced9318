package ca

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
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
	jitter      float64 // from 0 to 1: its place in any crowd
}

// requestCertificate makes a key and has the leader sign it, by call, for the names in template.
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
	call.Method, call.Body = http.MethodPut, signRequest{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))}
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
	// Roots that were seen before c was asked for may be the older ones.
	if roots.ActiveRootID != c.RootID && roots.at.After(c.requestedAt) {
		if !slices.ContainsFunc(roots.Roots, func(r *Root) bool { return r.ID == c.RootID }) {
			spread = 0 // its root has gone, as after a restore, so no peer accepts it any more
		}
		return wait.Sooner(due, roots.since.Add(time.Duration(c.jitter*float64(spread))))
	}
	return due
}

// backoff returns the pause after that many failures in a row: about a second at first, and a minute at most.
func backoff(failures int) time.Duration {
	limit := time.Second << min(failures-1, 6)
	return limit/2 + mathrand.N(limit/2)
}
