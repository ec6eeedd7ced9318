package ca

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
)

const (
	signServicePath = "/v1/muster/ca/sign/service/"
	maxRequestBytes = 64 << 10
	maxSigningWait  = time.Second // for a turn under the rate limit; a longer queue gets 429
)

type signRequest struct{ CSR string }

// newSignRequest takes a certificate request in DER.
func newSignRequest(der []byte) signRequest {
	return signRequest{CSR: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))}
}

// Signed is a certificate as the leader issues it.
type Signed struct {
	SerialNumber            string
	CertPEM                 string // the leaf, any intermediate, and the cross-signed certificates that lead to earlier roots
	RootID                  string
	ValidAfter, ValidBefore time.Time
}

func leafTemplate(id Identity, now, until time.Time) *x509.Certificate {
	return &x509.Certificate{
		URIs: []*url.URL{id.URI()}, NotBefore: now.Add(-clockSkew), NotAfter: until, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
}

func (ca *CA) signService(r *route.Request) (any, error) {
	name := r.PathValue("service")
	if err := CheckServiceName(name); err != nil {
		return nil, err
	}
	return ca.sign(r, Identity{Service: name}, hostNames{})
}

// sign issues a certificate for id and more. The caller has passed the route's Needs and the needs in checked, and sign checks
// both again just before it signs. From the certificate request it takes only the key and, for an agent, the host names and addresses.
func (ca *CA) sign(r *route.Request, id Identity, more hostNames, checked ...acl.Need) (any, error) {
	var body signRequest
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	id.TrustDomain = TrustDomain(r.State)
	id.Datacenter = ca.Datacenter
	if id.TrustDomain == "" {
		return nil, errNoCA
	}
	csr, err := parseRequest(body.CSR, id)
	if err != nil {
		return nil, wire.BadRequest("Invalid certificate request: %v", err)
	}
	if err := ca.limiter.wait(r.Context(), storedSettings(r.State).Settings.signingRate()); err != nil {
		return nil, err
	}
	// A deposed leader may hold a retired root, and rights that are gone.
	if err := ca.Server.Await(r.Context(), cluster.Consistent); err != nil {
		return nil, err
	}
	if err := r.Reauthorize(); err != nil {
		return nil, err
	}
	if err := r.Require(checked...); err != nil {
		return nil, err
	}
	now := time.Now()
	all := newestFirst(r.State)
	if len(all) == 0 {
		return nil, errNoCA
	}
	s, rootID, chain, err := ca.issuer(r.State, all[0])
	if err != nil {
		return nil, err
	}
	template := leafTemplate(id, now, wait.Sooner(now.Add(storedSettings(r.State).Settings.leafTTL()), s.cert.NotAfter))
	template.DNSNames = append(csr.DNSNames, more.dns...)
	template.IPAddresses = append(csr.IPAddresses, more.ips...)
	cert, err := s.sign(template, csr.PublicKey)
	if err != nil {
		return nil, err
	}
	chain = encodeCertificate(cert) + chain
	for _, root := range all[:len(all)-1] { // the oldest root was cross-signed by one that is no longer trusted
		chain += strings.Join(root.IntermediateCerts, "")
	}
	metrics.IncrCounter([]string{"mesh", "certificates", "signed"}, 1)
	return Signed{colonHex(cert.SerialNumber.Bytes()), chain, rootID, cert.NotBefore, cert.NotAfter}, nil
}

// decodeRequest reads a certificate request in PEM, and refuses one whose key has a type or size that is not allowed.
func decodeRequest(text string) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("CSR is not in PEM")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	return csr, checkKeySize(describeKey(csr.PublicKey))
}

// parseRequest reads a certificate request, and refuses one that asks for anything but id.
func parseRequest(text string, id Identity) (*x509.CertificateRequest, error) {
	csr, err := decodeRequest(text)
	if err != nil {
		return nil, err
	}
	switch {
	case id.Node != "":
		return csr, cmp.Or(checkAgentRequest(csr, id.Datacenter), csr.CheckSignature())
	case len(csr.URIs) != 1 || csr.URIs[0].String() != id.URI().String():
		return nil, fmt.Errorf("it must have exactly one URI, %s", id.URI())
	case len(csr.EmailAddresses)+len(csr.DNSNames)+len(csr.IPAddresses) > 0:
		return nil, errors.New("it has other names beside its URI")
	}
	return csr, csr.CheckSignature()
}

func (ca *CA) signDatacenter(r *route.Request) (any, error) {
	var body signRequest
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	csr, err := decodeRequest(body.CSR)
	if err == nil {
		err = csr.CheckSignature()
	}
	if err != nil {
		return nil, wire.BadRequest("Invalid certificate request: %v", err)
	}
	root := activeRoot(r.State)
	if root == nil {
		return nil, errNoCA
	}
	s, err := root.signer()
	if err != nil {
		return nil, err
	}
	if s.cert.MaxPathLenZero {
		return nil, wire.Conflict("The mesh's RootCert allows no intermediate (its path length is 0), and other datacenters need one")
	}
	now := time.Now()
	life := max(intermediateTTL, 3*storedSettings(r.State).Settings.leafTTL())
	template := caTemplate(root.ExternalTrustDomain, now, wait.Sooner(now.Add(life), root.NotAfter))
	template.Subject = pkix.Name{CommonName: "Muster CA intermediate " + rand.Text()[:8]}
	template.MaxPathLenZero = true
	cert, err := s.sign(template, csr.PublicKey)
	if err != nil {
		return nil, err
	}
	ca.Logger.Info("signed an intermediate certificate", "for", r.AgentName(), "accessor", r.Caller.Accessor)
	return Signed{colonHex(cert.SerialNumber.Bytes()), encodeCertificate(cert), root.ID, cert.NotBefore, cert.NotAfter}, nil
}
