package ca

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"time"

	"github.com/google/renameio/v2/maybe"
	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
)

const (
	// minTimeWithoutServers is the least that an agent goes without the servers before it suspects its
	// certificate: they may have dropped its root while it was away, or been restored from a snapshot.
	minTimeWithoutServers = 15 * time.Second
	joinPause             = 200 * time.Millisecond // between attempts while gossip knows no server
)

// An Enroller keeps a client agent supplied with a certificate from the mesh CA.
type Enroller struct {
	Link     *link.Link // one that reaches the servers without a certificate
	Roots    *Follower
	Token    func() (secret acl.Secret, slot string)
	DNSNames []string
	IPs      []net.IP
	File     string // keeps the certificate and its key across restarts, unless empty
	Install  func(*tls.Certificate)
	Logger   hclog.Logger

	current *credential
}

// savedCertificate is the content of Enroller.File.
type savedCertificate struct {
	Signed
	PrivateKeyPEM string
	Asked         time.Time
	For           string // see Enroller.subject
}

// subject is all that the configuration puts in the certificate.
func (e *Enroller) subject() string {
	return fmt.Sprintf("%q %q %v", e.Link.NodeName, e.DNSNames, e.IPs)
}

// Load installs the certificate of the last run, if it still fits. Call it before Run.
func (e *Enroller) Load() {
	var s savedCertificate
	text, err := os.ReadFile(e.File)
	if err == nil && json.Unmarshal(text, &s) != nil {
		err = errors.New("it is damaged")
	}
	if c := (&credential{s.Signed, acl.Secret(s.PrivateKeyPEM), s.Asked, rand.Float64()}); err == nil && s.For == e.subject() && c.valid(time.Now()) {
		err = e.install(c)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		e.Logger.Warn("the agent's saved certificate cannot be used, and will be replaced", "file", e.File, "error", err)
	}
}

func (e *Enroller) install(c *credential) error {
	pair, err := tls.X509KeyPair([]byte(c.CertPEM), []byte(c.key))
	if err == nil {
		e.current = c
		e.Install(&pair)
	}
	return err
}

// Run gets a certificate and renews it, until ctx ends.
func (e *Enroller) Run(ctx context.Context) {
	e.Roots.start()
	for failures := 0; ctx.Err() == nil; {
		changed := e.Roots.changed.Next()
		if wait := time.Until(e.renewalTime()); wait > 0 {
			failures = 0
			sleepOrWake(ctx, wait, changed, nil)
			continue
		}
		switch err := e.renew(ctx); {
		case err == nil:
			failures = 0
		case errors.Is(err, cluster.ErrNoServers), ctx.Err() != nil:
			sleepOrWake(ctx, joinPause, nil, nil)
		default:
			failures++
			e.Logger.Warn("could not get the agent's certificate and will retry", "error", err)
			sleepOrWake(ctx, backoff(failures), nil, nil)
		}
	}
}

func (e *Enroller) renewalTime() time.Time {
	if !e.current.valid(time.Now()) {
		return time.Now()
	}
	roots := e.Roots.latest.Load()
	due := e.current.renewalTime(roots, RotationSpread)
	if lost := roots.lostAt; !lost.IsZero() {
		if lost.Before(e.current.requestedAt) {
			lost = e.current.requestedAt
		}
		return wait.Sooner(due, lost.Add(time.Duration((1+e.current.jitter)*float64(minTimeWithoutServers))))
	}
	return due
}

func (e *Enroller) renew(ctx context.Context) error {
	defer e.Link.Upstream.Close() // servers have little room for such connections
	call := link.Call{Path: signAgentPath}
	call.Token, call.Slot = e.Token()
	c, err := requestCertificate(ctx, e.Link, call, &x509.CertificateRequest{DNSNames: e.DNSNames, IPAddresses: e.IPs})
	if err != nil {
		return err
	}
	if e.File != "" {
		text, err := json.Marshal(savedCertificate{c.Signed, c.key.Reveal(), c.requestedAt, e.subject()})
		if err = errors.Join(err, maybe.WriteFile(e.File, text, 0o600)); err != nil {
			e.Logger.Warn("the agent's certificate could not be saved, and will not outlast a restart", "error", err)
		}
	}
	e.Logger.Info("got the agent's certificate from the mesh CA", "serial", c.SerialNumber, "valid_until", c.ValidBefore)
	return e.install(c)
}
