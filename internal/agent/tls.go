package agent

import (
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"muster/internal/auth/doctor"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/lib/tlsconf"
)

func (a *Agent) openTLS(c *config.Config) error {
	// A cluster of one speaks Raft to nobody, so any certificate will do for it.
	set, err := a.loadTLS(c, !c.Bootstrap)
	if err == nil {
		a.dialer.TLS = new(tlsconf.Current)
		a.dialer.TLS.Store(set)
	}
	if c.HasGossipKey {
		a.dialer.Keys = new(cluster.PortKeys)
	}
	return err
}

// loadTLS reads the certificates. If a server's is unfit for Raft, that is an
// error when mustFit, and otherwise a warning.
func (a *Agent) loadTLS(c *config.Config, mustFit bool) (*tlsconf.Set, error) {
	set, err := tlsconf.Load(c.TLS)
	if err != nil {
		return nil, err
	}
	set.Mesh = &a.autoEncrypt
	if c.Server && set.Guarded() {
		if err := set.VerifySelf(); err != nil {
			err = fmt.Errorf("other servers will refuse %s (`tls cert create -server` makes one that they accept): %w", set.Cluster.CertFile, err)
			if mustFit {
				return nil, err
			}
			a.logger.Warn("this server can only run alone", "error", err)
		}
	}
	for file, leaf := range set.Leaves() {
		if time.Until(leaf.NotAfter) < doctor.ExpiryNotice {
			a.logger.Warn("a certificate needs renewing", "file", file, "valid_until", leaf.NotAfter)
		}
		if set.OwnName != "" && leaf.VerifyHostname(set.OwnName) != nil {
			a.logger.Warn("a certificate is not valid for server_name", "file", file, "server_name", set.OwnName)
		}
	}
	return set, nil
}

// nextTLS reads the certificates for a reload, and refuses a set that would cut the agent off.
func (a *Agent) nextTLS(c *config.Config) (*tlsconf.Set, error) {
	if (len(c.HTTPSAddrs) > 0 || c.Scheduler != nil && c.Scheduler.HTTPS) && c.TLS.HTTPS.CertFile == "" && !c.TLS.UseIssued {
		return nil, errors.New("HTTPS is being served, and needs cert_file and key_file")
	}
	return a.loadTLS(c, !c.Bootstrap || a.dialer.TLS.Load().VerifySelf() == nil)
}

func (a *Agent) httpsSettings() *tls.Config { return a.dialer.TLS.Load().ForHTTPS() }

// checkSettings is nil unless health checks are to use the agent's certificate and CA.
func (a *Agent) checkSettings(c *config.Config) func() *tls.Config {
	if !c.EnableAgentTLSForChecks {
		return nil
	}
	return func() *tls.Config { return a.dialer.TLS.Load().ForChecks() }
}
