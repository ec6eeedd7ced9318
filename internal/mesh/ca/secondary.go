package ca

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/http"
	"time"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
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
	// The pause after a failure to get one grows from the first to the last.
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

// An intermediate is a secondary's authority. It is the one row of its table.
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

// issuer returns what signs leaves now, the root that it leads to, and the certificate between the two, if any.
func (ca *CA) issuer(state *store.Snapshot, active *Root) (s signer, rootID, servers string, err error) {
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

func (ca *CA) signDatacenter(r *route.Request) (any, error) {
	var body signRequest
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	block, _ := pem.Decode([]byte(body.CSR))
	if block == nil {
		return nil, wire.BadRequest("Invalid certificate request: CSR is not in PEM")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err == nil {
		if err = checkKeySize(describeKey(csr.PublicKey)); err == nil {
			err = csr.CheckSignature()
		}
	}
	root, now := activeRoot(r.State), time.Now()
	if err != nil {
		return nil, wire.BadRequest("Invalid certificate request: %v", err)
	} else if root == nil {
		return nil, errNoCA
	}
	s, err := root.signer()
	if err != nil {
		return nil, err
	} else if s.cert.MaxPathLenZero {
		return nil, wire.Conflict("The mesh's RootCert allows no intermediate (its path length is 0), and other datacenters need one")
	}
	life := max(intermediateTTL, 3*storedSettings(r.State).Settings.leafTTL())
	template := caTemplate(root.ExternalTrustDomain, now, wait.Sooner(now.Add(life), root.NotAfter))
	template.Subject, template.MaxPathLenZero = pkix.Name{CommonName: "Muster CA intermediate " + rand.Text()[:8]}, true
	cert, err := s.sign(template, csr.PublicKey)
	if err != nil {
		return nil, err
	}
	ca.Logger.Info("signed an intermediate certificate", "for", r.AgentName(), "accessor", r.Caller.Accessor)
	return Signed{colonHex(cert.SerialNumber.Bytes()), encodeCertificate(cert), root.ID, cert.NotBefore, cert.NotAfter}, nil
}

// keepIntermediate is a secondary's duty.
func (ca *CA) keepIntermediate(ctx context.Context) error {
	said, pause := "", time.Duration(0)
	return ca.Server.Repeat(ctx, func(state *store.Snapshot) (time.Time, error) {
		root, held, now := activeRoot(state), intermediates.Get(state, ""), time.Now()
		if root == nil {
			return time.Time{}, nil
		} else if held != nil && held.RootID == root.ID {
			if half := held.ValidAfter.Add(held.ValidBefore.Sub(held.ValidAfter) / 2); now.Before(half) || !held.ValidBefore.Before(root.NotAfter) {
				said, pause = "", 0
				return now.Add(time.Hour), nil
			}
		}
		if err := ca.renewIntermediate(ctx, root); err != nil && ctx.Err() == nil && err.Error() != said {
			said = err.Error()
			ca.Logger.Warn("cannot get an intermediate certificate from the primary datacenter, and will keep trying", "error", err)
		}
		pause = min(max(2*pause, firstIntermediateRetry), lastIntermediateRetry)
		return now.Add(pause), nil
	}, roots.Topic())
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
	body := signRequest{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request}))}
	if _, err := servers.Call(ctx, link.Call{Method: http.MethodPut, Path: signDatacenterPath, Body: body, Token: ca.Token()}, &next.Signed); err != nil {
		return err
	} else if next.RootID != root.ID {
		return fmt.Errorf("the primary signs with the root %s, which has not been replicated here", next.RootID)
	}
	if next.PrivateKey, err = encodeKey(key); err == nil {
		_, err = putIntermediate.Run(ctx, ca.Server, next)
	}
	return err
}
