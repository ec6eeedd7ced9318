package config

import (
	"cmp"
	"crypto/tls"
	"net"
	"slices"
	"strings"

	"muster/internal/lib/tlsconf"
	"muster/internal/mesh/ca"
)

// tlsBlocks is the tls block as written. The old flat keys are renamed into it.
type tlsBlocks struct {
	Defaults    clusterTLS
	HTTPS       portTLS
	InternalRPC clusterTLS `key:"internal_rpc"`
}

type portTLS struct {
	CAFile         string          `key:"ca_file"`
	CAPath         string          `key:"ca_path"`
	CertFile       string          `key:"cert_file"`
	KeyFile        string          `key:"key_file"`
	VerifyIncoming *bool           `key:"verify_incoming"`
	MinVersion     tlsconf.Version `key:"tls_min_version"`
	CipherSuites   tlsconf.Suites  `key:"tls_cipher_suites"`
}

type clusterTLS struct {
	portTLS
	VerifyOutgoing       *bool `key:"verify_outgoing"`
	VerifyServerHostname *bool `key:"verify_server_hostname"`
}

func inherit(own, usual *bool) bool { return *cmp.Or(own, usual, new(false)) }

// tlsKey returns the key that decides a block's setting.
func (b *builder) tlsKey(block, name string) string {
	if key := "tls." + block + "." + name; b.isSet(key) {
		return key
	}
	return "tls.defaults." + name
}

func (b *builder) resolveTLS() {
	usual, rpc := b.TLSBlocks.Defaults, b.TLSBlocks.InternalRPC
	b.TLS = tlsconf.Config{
		HTTPS: b.tlsPort("https", b.TLSBlocks.HTTPS), Cluster: b.tlsPort("internal_rpc", rpc.portTLS), OwnName: b.ServerName,
		VerifyServerHostname: inherit(rpc.VerifyServerHostname, usual.VerifyServerHostname),
		// `tls cert create` uses the domain consul unless it is told another.
		ServerNames: slices.Compact([]string{"server." + b.Datacenter + "." + strings.TrimSuffix(b.Domain, "."), "server." + b.Datacenter + ".consul"}),
	}
	outgoing := b.tlsKey("internal_rpc", "verify_outgoing")
	b.TLS.VerifyOutgoing = inherit(rpc.VerifyOutgoing, usual.VerifyOutgoing)
	if !b.TLS.VerifyOutgoing && b.TLS.VerifyServerHostname {
		b.TLS.VerifyOutgoing = true
		outgoing = b.tlsKey("internal_rpc", "verify_server_hostname")
	}
	b.resolveAutoEncrypt()
	if b.TLS.UseIssued && !b.TLS.VerifyOutgoing {
		b.TLS.VerifyOutgoing, outgoing = true, "auto_encrypt.tls"
	}
	cluster := &b.TLS.Cluster
	cluster.VerifyIncoming = cluster.VerifyIncoming && b.Server // a client has no cluster port
	b.checkIncoming("internal_rpc", *cluster)
	if b.TLS.VerifyOutgoing {
		b.require(outgoing, cluster.HasCA(), "needs ca_file or ca_path")
		b.require(outgoing, !b.Server || cluster.CertFile != "", "needs cert_file and key_file on a server")
	}
	if b.Membership.Managed {
		b.manageTLS()
		b.refuseIfManaged("enable_agent_tls_for_checks", "the agent's certificate is for other agents alone")
	}
	if b.EnableAgentTLSForChecks && cluster.Files == (tlsconf.Files{}) {
		b.warn(b.origin("enable_agent_tls_for_checks"), "enable_agent_tls_for_checks has no certificate or CA to use")
	}
	b.resolveHTTPS()
}

// AutoEncrypt is the auto_encrypt block.
type AutoEncrypt struct {
	AllowTLS bool `key:"allow_tls"`
	TLS      bool
	DNSSAN   []string `key:"dns_san"`
	IPSAN    []net.IP `key:"ip_san"`
}

func (b *builder) resolveAutoEncrypt() {
	auto := b.AutoEncrypt
	b.TLS.AcceptIssued, b.TLS.UseIssued = auto.AllowTLS, auto.TLS
	b.require("auto_encrypt.tls", !auto.TLS || !b.Server, "is for client agents: a server needs its own cert_file")
	b.require("auto_encrypt.allow_tls", !auto.AllowTLS || b.Server, "is for servers")
	b.require("auto_encrypt.allow_tls", !auto.AllowTLS || b.Connect.Enabled, "needs connect.enabled")
	b.require("auto_encrypt.allow_tls", !auto.AllowTLS || b.TLS.Cluster.CertFile != "", "needs cert_file and key_file")
	if auto.AllowTLS && b.Encrypt == "" && (!b.ACL.Enabled || !strings.EqualFold(b.ACL.DefaultPolicy, "deny")) {
		b.warn(b.origin("auto_encrypt.allow_tls"), "auto_encrypt.allow_tls gives a certificate to anybody who can join: set encrypt, or ACLs that deny by default")
	}
	const most = ca.MaxAgentNames - 2 // the agent adds those of loopback
	b.require("auto_encrypt.dns_san", len(auto.DNSSAN) <= most, "can have at most %d names", most)
	b.require("auto_encrypt.ip_san", len(auto.IPSAN) <= most, "can have at most %d addresses", most)
	b.require("auto_encrypt.ip_san", !slices.ContainsFunc(auto.IPSAN, func(ip net.IP) bool { return ip == nil }), "must hold IP addresses")
	for _, name := range auto.DNSSAN {
		b.valid("auto_encrypt.dns_san", ca.CheckAgentName(name, b.Datacenter))
	}
	for _, key := range []string{"auto_encrypt.dns_san", "auto_encrypt.ip_san"} {
		if b.isSet(key) && !auto.TLS {
			b.warn(b.origin(key), "%s is ignored: auto_encrypt.tls is not true", key)
		}
	}
}

func (b *builder) resolveHTTPS() {
	if b.Ports.HTTPS > 0 {
		b.checkIncoming("https", b.TLS.HTTPS)
	} else if b.isSet("tls.https.verify_incoming") && b.TLS.HTTPS.VerifyIncoming {
		b.warn(b.origin("tls.https.verify_incoming"), "tls.https.verify_incoming guards nothing: ports.https is not set")
	}
	if b.Ports.HTTPS > 0 && !b.TLS.ServesHTTPS() {
		b.warn(b.origin("ports.https"), "ports.https is ignored: HTTPS needs cert_file and key_file")
		return
	}
	b.HTTPSAddrs, _ = b.listeners("addresses.https", b.Addresses.HTTPS, b.Ports.HTTPS)
}

func (b *builder) checkIncoming(block string, p tlsconf.Port) {
	b.require(b.tlsKey(block, "verify_incoming"), !p.VerifyIncoming || p.HasCA() && (p.CertFile != "" || b.TLS.UseIssued || b.TLS.IsManaged), "needs cert_file, key_file, and ca_file or ca_path")
}

// tlsPort fills in what a block leaves to tls.defaults.
func (b *builder) tlsPort(block string, own portTLS) tlsconf.Port {
	usual := b.TLSBlocks.Defaults
	p := tlsconf.Port{
		Files: tlsconf.Files{
			CAFile: own.CAFile, CAPath: own.CAPath, CertFile: cmp.Or(own.CertFile, usual.CertFile), KeyFile: cmp.Or(own.KeyFile, usual.KeyFile),
		},
		VerifyIncoming: inherit(own.VerifyIncoming, usual.VerifyIncoming),
		MinVersion:     cmp.Or(own.MinVersion, usual.MinVersion), CipherSuites: own.CipherSuites,
	}
	if !p.HasCA() {
		p.CAFile, p.CAPath = usual.CAFile, usual.CAPath
	}
	if p.CipherSuites == nil && own.MinVersion != tls.VersionTLS13 {
		p.CipherSuites = usual.CipherSuites
	}
	if key := b.tlsKey(block, "ca_path"); p.CAFile != "" && p.CAPath != "" {
		b.warn(b.origin(key), "%s is ignored: ca_file is set too", key)
	}
	b.require(b.tlsKey(block, "cert_file"), p.CertFile == "" || p.KeyFile != "", "needs key_file")
	b.require(b.tlsKey(block, "key_file"), p.KeyFile == "" || p.CertFile != "", "needs cert_file")
	b.require(b.tlsKey(block, "tls_cipher_suites"), p.CipherSuites == nil || p.MinVersion != tls.VersionTLS13, "cannot be chosen for TLS 1.3")
	return p
}
