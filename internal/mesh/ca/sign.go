package ca

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"
	"golang.org/x/time/rate"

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

// Signed is a certificate as the leader issues it.
type Signed struct {
	SerialNumber            string
	CertPEM                 string // the leaf, and then what links its root to the earlier ones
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
	return ca.sign(r, Identity{Service: name})
}

// sign issues a certificate for id, for which the caller passed the route's Needs and
// checked. Of the request it takes the key and, for an agent, the host names; nothing else.
func (ca *CA) sign(r *route.Request, id Identity, checked ...acl.Need) (any, error) {
	var body signRequest
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	if id.TrustDomain, id.Datacenter = TrustDomain(r.State), ca.Datacenter; id.TrustDomain == "" {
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
	now, all := time.Now(), newestFirst(r.State)
	if len(all) == 0 {
		return nil, errNoCA
	}
	s, rootID, chain, err := ca.issuer(r.State, all[0])
	if err != nil {
		return nil, err
	}
	template := leafTemplate(id, now, wait.Sooner(now.Add(storedSettings(r.State).Settings.leafTTL()), s.cert.NotAfter))
	template.DNSNames, template.IPAddresses = csr.DNSNames, csr.IPAddresses
	cert, err := s.sign(template, csr.PublicKey)
	if err != nil {
		return nil, err
	}
	chain = encodeCertificate(cert) + chain
	for _, servers := range all[:len(all)-1] { // nobody needs the oldest root's link to one that is gone
		chain += strings.Join(servers.IntermediateCerts, "")
	}
	metrics.IncrCounter([]string{"mesh", "certificates", "signed"}, 1)
	return Signed{colonHex(cert.SerialNumber.Bytes()), chain, rootID, cert.NotBefore, cert.NotAfter}, nil
}

// parseRequest accepts a request for id and for nothing else.
func parseRequest(text string, id Identity) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("CSR is not in PEM")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	if err := checkKeySize(describeKey(csr.PublicKey)); err != nil {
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

// signingLimiter holds signing to a rate that may change. The zero value works.
type signingLimiter struct {
	mu      sync.Mutex
	limiter *rate.Limiter
}

func (p *signingLimiter) wait(ctx context.Context, perSecond float64) error {
	if perSecond == 0 {
		return nil
	}
	p.mu.Lock()
	if p.limiter == nil || p.limiter.Limit() != rate.Limit(perSecond) {
		p.limiter = rate.NewLimiter(rate.Limit(perSecond), int(min(math.Ceil(perSecond), math.MaxInt32)))
	}
	limiter := p.limiter
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, maxSigningWait)
	defer cancel()
	if limiter.Wait(ctx) != nil {
		return wire.Errorf(http.StatusTooManyRequests, "The CA is at its limit of %g certificates a second (CSRMaxPerSecond): try again", perSecond)
	}
	return nil
}
