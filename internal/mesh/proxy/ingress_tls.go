package proxy

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"muster/internal/lib/wait"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/gateway"
)

// A certificateSource gives one of a listener's certificates.
type certificateSource func() (*tls.Certificate, error)

// listenerTLS returns the settings of a listener. It shows the first certificate that suits the caller's server name, or else the first.
func (b *builder) listenerTLS(l gateway.Listener) (*tls.Config, error) {
	allowed, err := parseVersions(&l.TLS.TLSVersions)
	if err != nil {
		return nil, err
	}
	var sources []certificateSource
	for _, pair := range l.TLS.Pairs {
		cert, err := tls.X509KeyPair([]byte(pair.Certificate), []byte(pair.PrivateKey))
		sources = append(sources, func() (*tls.Certificate, error) { return &cert, err })
	}
	for _, files := range l.TLS.Files {
		sources = append(sources, reread(func() (*tls.Certificate, error) {
			cert, err := tls.LoadX509KeyPair(files.Certificate, files.PrivateKey)
			return &cert, err
		}))
	}
	if len(l.TLS.SignedHosts) > 0 {
		sources = append(sources, b.proxy.holdSigned(b.ctx, signedSpec{b.credentials.leaf.identity, b.credentials.trust, strings.Join(l.TLS.SignedHosts, " ")}))
	}
	config := &tls.Config{MinVersion: allowed.min, MaxVersion: allowed.max, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return pickCertificate(hello, sources)
	}}
	if chain.IsHTTP(l.Protocol) {
		config.NextProtos = []string{alpnHTTP2, alpnHTTP1}
	}
	return config, nil
}

func pickCertificate(hello *tls.ClientHelloInfo, sources []certificateSource) (first *tls.Certificate, failure error) {
	for _, source := range sources {
		cert, err := source()
		if err != nil {
			failure = err
			continue
		}
		if hello.SupportsCertificate(cert) == nil {
			return cert, nil
		}
		first = cmp.Or(first, cert)
	}
	if first == nil {
		return nil, failure
	}
	return first, nil
}

// A signedSpec says which certificate an ingress gateway has from the mesh's CA. It gets a new one when its hosts or the roots change.
type signedSpec struct {
	identity
	trust *trustBundle
	hosts string
}

func (p *Proxy) holdSigned(holder context.Context, spec signedSpec) certificateSource {
	return p.signed.hold(holder, p.alive, spec, func(ctx context.Context) certificateSource {
		first := make(chan struct{})
		p.workers.Go(func() { p.renewSigned(ctx, spec.identity, sync.OnceFunc(func() { close(first) })) })
		return func() (*tls.Certificate, error) {
			await(ctx, first, callTimeout)
			if cert := p.lastSigned.Load(); cert != nil {
				return cert, nil
			}
			return nil, errors.New("the mesh's CA has not signed the gateway's certificate yet")
		}
	})
}

// renewSigned keeps p.lastSigned current until ctx ends. It calls tried after each attempt.
func (p *Proxy) renewSigned(ctx context.Context, id identity, tried func()) {
	retries := wait.NewBackoff(firstRetry, time.Minute).WithJitter()
	for ctx.Err() == nil {
		cert, err := p.requestSigned(ctx, id)
		if err == nil {
			p.lastSigned.Store(cert)
		}
		tried()
		if err != nil {
			p.log.warn("cannot get a certificate for the gateway's hosts, and will keep trying", "error", err)
			retries.Sleep(ctx)
			continue
		}
		retries.Reset()
		wait.Sleep(ctx, max(time.Until(cert.Leaf.NotAfter)*2/3, time.Minute))
	}
}

func (p *Proxy) requestSigned(ctx context.Context, id identity) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	if err != nil {
		return nil, err
	}
	uri := ca.Identity{TrustDomain: id.trustDomain, Datacenter: id.datacenter, Service: id.service}.URI()
	csr, err := x509.CreateCertificateRequest(cryptorand.Reader, &x509.CertificateRequest{URIs: []*url.URL{uri}}, key)
	if err != nil {
		return nil, err
	}
	body := struct{ CSR string }{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr}))}
	var signed ca.Signed
	if _, err := p.agent.callWithTimeout(ctx, request{method: http.MethodPut, path: ca.SignIngressPath + id.service, body: body}, &signed); err != nil {
		return nil, err
	}
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	cert, err := tls.X509KeyPair([]byte(signed.CertPEM), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}))
	return &cert, err
}
