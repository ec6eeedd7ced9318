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

// subject returns all that the agent's configuration puts in the certificate.
func (e *Enroller) subject() string {
	return fmt.Sprintf("%q %q %v", e.Link.NodeName, e.DNSNames, e.IPs)
}

// Load installs the certificate that the agent saved in its last run, if that is still valid and for the same names. Call it before Run.
func (e *Enroller) Load() {
	err := e.load()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		e.Logger.Warn("the agent's saved certificate cannot be used, and will be replaced", "file", e.File, "error", err)
	}
}

func (e *Enroller) load() error {
	text, err := os.ReadFile(e.File)
	if err != nil {
		return err
	}
	var saved savedCertificate
	if err := json.Unmarshal(text, &saved); err != nil {
		return errors.New("it is damaged")
	}
	c := &credential{Signed: saved.Signed, key: acl.Secret(saved.PrivateKeyPEM), requestedAt: saved.Asked, jitter: rand.Float64()}
	if saved.For != e.subject() || !c.valid(time.Now()) {
		return nil
	}
	return e.install(c)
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
	retries := newRenewalBackoff()
	for ctx.Err() == nil {
		rootsChanged := e.Roots.changed.Next()
		if left := time.Until(e.renewalTime()); left > 0 {
			retries.Reset()
			sleepOrWake(ctx, left, rootsChanged, nil)
			continue
		}
		err := e.renew(ctx)
		switch {
		case err == nil:
			retries.Reset()
		case errors.Is(err, cluster.ErrNoServers), ctx.Err() != nil:
			wait.Sleep(ctx, joinPause)
		default:
			e.Logger.Warn("could not get the agent's certificate and will retry", "error", err)
			retries.Sleep(ctx)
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
	if err := e.save(c); err != nil {
		e.Logger.Warn("the agent's certificate could not be saved, and will not outlast a restart", "error", err)
	}
	e.Logger.Info("got the agent's certificate from the mesh CA", "serial", c.SerialNumber, "valid_until", c.ValidBefore)
	return e.install(c)
}

func (e *Enroller) save(c *credential) error {
	if e.File == "" {
		return nil
	}
	text, err := json.Marshal(savedCertificate{Signed: c.Signed, PrivateKeyPEM: c.key.Reveal(), Asked: c.requestedAt, For: e.subject()})
	if err != nil {
		return err
	}
	return maybe.WriteFile(e.File, text, 0o600)
}
