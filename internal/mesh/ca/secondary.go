package ca

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"net/http"
	"time"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/lib/wait"
	"muster/internal/ops/replica"
	"muster/internal/store"
)

// A secondary datacenter copies the roots, never their keys. It signs with an
// intermediate of its own, and so goes on doing that without the primary.
const (
	signDatacenterPath = "/v1/muster/ca/sign/datacenter"
	intermediateTTL    = 365 * 24 * time.Hour // or three times LeafCertTTL; it is renewed at half
	// The pause after a failure to get an intermediate grows from the first to the last.
	firstIntermediateRetry = 500 * time.Millisecond
	lastIntermediateRetry  = 30 * time.Second
)

func init() {
	replica.Share(settingsTable, 4, replica.Whole)
	// Last, since no proxy may get a certificate before the intentions are here.
	replica.Share(roots, 5, func(r *Root) *Root {
		r = new(*r)
		r.PrivateKey = ""
		return r
	})
}

// An intermediate is the certificate and key that a secondary datacenter signs with. It is the one row of its table.
type intermediate struct {
	Signed
	PrivateKey acl.Secret
}

var (
	intermediates   = store.NewTable("ca-intermediate", func(*intermediate) string { return "" })
	putIntermediate = store.NewCommand("ca.intermediate", func(tx *store.Tx, i intermediate) (struct{}, error) {
		intermediates.Put(tx, &i)
		return struct{}{}, nil
	})
	errNoIntermediate = wire.Errorf(http.StatusInternalServerError, "This datacenter cannot sign yet: the primary has not given it an intermediate certificate; the leader's log says why")
)

// issuer returns the signer of new leaves, the ID of its root and, in a secondary datacenter, the intermediate certificate in PEM.
func (ca *CA) issuer(state *store.Snapshot, active *Root) (s signer, rootID, intermediatePEM string, err error) {
	if ca.Primary == nil {
		s, err = active.signer()
		return s, active.ID, "", err
	}
	i := intermediates.Get(state, "")
	if i == nil || roots.Get(state, i.RootID) == nil || time.Now().After(i.ValidBefore) {
		return s, "", "", errNoIntermediate
	}
	s, err = (&Root{RootCert: i.CertPEM, PrivateKey: i.PrivateKey}).signer()
	return s, i.RootID, i.CertPEM, err
}

// keepIntermediate is the leader task of a secondary datacenter. It gets an intermediate for the active root, and renews it.
func (ca *CA) keepIntermediate(ctx context.Context) error {
	retries := wait.NewBackoff(firstIntermediateRetry, lastIntermediateRetry)
	lastLogged := ""
	step := func(state *store.Snapshot) (again time.Time, _ error) {
		now := time.Now()
		root := activeRoot(state)
		if root == nil {
			return time.Time{}, nil
		}
		if !intermediates.Get(state, "").needsRenewal(root, now) {
			lastLogged = ""
			retries.Reset()
			return now.Add(time.Hour), nil
		}
		err := ca.renewIntermediate(ctx, root)
		if err != nil && ctx.Err() == nil && err.Error() != lastLogged {
			lastLogged = err.Error()
			ca.Logger.Warn("cannot get an intermediate certificate from the primary datacenter, and will keep trying", "error", err)
		}
		return now.Add(retries.Next()), nil
	}
	return ca.Server.Repeat(ctx, step, roots.Topic())
}

// needsRenewal reports whether i is nil, is another root's, or is past half of its life and would expire before its root.
func (i *intermediate) needsRenewal(root *Root, now time.Time) bool {
	if i == nil || i.RootID != root.ID {
		return true
	}
	half := i.ValidAfter.Add(i.ValidBefore.Sub(i.ValidAfter) / 2)
	return !now.Before(half) && i.ValidBefore.Before(root.NotAfter)
}

func (ca *CA) renewIntermediate(ctx context.Context, root *Root) error {
	servers, err := ca.Primary()
	if err != nil {
		return err
	}
	key, err := newKey(root.PrivateKeyType, root.PrivateKeyBits)
	if err != nil {
		return err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, new(x509.CertificateRequest), key)
	if err != nil {
		return err
	}
	var next intermediate
	call := link.Call{Method: http.MethodPut, Path: signDatacenterPath, Body: newSignRequest(request), Token: ca.Token()}
	if _, err := servers.Call(ctx, call, &next.Signed); err != nil {
		return err
	}
	if next.RootID != root.ID {
		return fmt.Errorf("the primary signs with the root %s, which has not been replicated here", next.RootID)
	}
	next.PrivateKey, err = encodeKey(key)
	if err != nil {
		return err
	}
	_, err = putIntermediate.Run(ctx, ca.Server, next)
	return err
}
