package agent

import (
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/auth/doctor"
	"muster/internal/auth/enrol"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/lib/tlsconf"
)

// agentTLS is the agent's certificates, which a reload may replace, and the keys of its cluster port.
type agentTLS struct {
	dialer      cluster.Dialer
	autoEncrypt tlsconf.Mesh
	managed     *enrol.Credentials // nil unless the cluster is managed
	logger      hclog.Logger
}

func openTLS(c *config.Config, managed *enrol.Credentials, logger hclog.Logger) (*agentTLS, error) {
	t := &agentTLS{dialer: cluster.Dialer{TLS: new(tlsconf.Current)}, managed: managed, logger: logger}
	// A cluster of one speaks Raft to nobody, so any certificate will do for it.
	set, err := t.load(c, !c.Bootstrap)
	if err != nil {
		return nil, err
	}
	t.dialer.TLS.Store(set)
	if c.HasGossipKey && managed == nil {
		t.dialer.Keys = new(cluster.PortKeys)
	}
	return t, nil
}

// load reads the certificates. If a server's is unfit for Raft, that is an
// error when mustFit, and otherwise a warning.
func (t *agentTLS) load(c *config.Config, mustFit bool) (*tlsconf.Set, error) {
	set, err := tlsconf.Load(c.TLS)
	if err != nil {
		return nil, err
	}
	set.Mesh = &t.autoEncrypt
	if t.managed != nil {
		set.Managed = t.managed
	} else if c.Server && set.Guarded() {
		if err := set.VerifySelf(); err != nil {
			err = fmt.Errorf("other servers will refuse %s (`tls cert create -server` makes one that they accept): %w", set.Cluster.CertFile, err)
			if mustFit {
				return nil, err
			}
			t.logger.Warn("this server can only run alone", "error", err)
		}
	}
	for file, leaf := range set.Leaves() {
		if time.Until(leaf.NotAfter) < doctor.ExpiryNotice {
			t.logger.Warn("a certificate needs renewing", "file", file, "valid_until", leaf.NotAfter)
		}
		if set.OwnName != "" && leaf.VerifyHostname(set.OwnName) != nil {
			t.logger.Warn("a certificate is not valid for server_name", "file", file, "server_name", set.OwnName)
		}
	}
	return set, nil
}

// next reads the certificates for a reload, and refuses a set that would cut the agent off.
func (t *agentTLS) next(c *config.Config) (*tlsconf.Set, error) {
	if (len(c.HTTPSAddrs) > 0 || c.Scheduler != nil && c.Scheduler.HTTPS) && !c.TLS.ServesHTTPS() {
		return nil, errors.New("HTTPS is being served, and needs cert_file and key_file")
	}
	return t.load(c, !c.Bootstrap || t.dialer.TLS.Load().VerifySelf() == nil)
}

func (t *agentTLS) forHTTPS() *tls.Config { return t.dialer.TLS.Load().ForHTTPS() }

func (t *agentTLS) forChecks() *tls.Config { return t.dialer.TLS.Load().ForChecks() }
