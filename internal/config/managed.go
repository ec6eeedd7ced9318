package config

import (
	"strings"

	"muster/internal/auth/enrol"
	"muster/internal/lib/tlsconf"
)

// checkManaged refuses the keys whose place cluster.managed takes. It comes before the checks of those keys.
func (b *builder) checkManaged() {
	if !b.Membership.Managed {
		b.warnIgnoredWithout("cluster.certificate_ttl", "cluster.managed")
		return
	}
	ttl := b.Membership.CertificateTTL
	b.require("cluster.certificate_ttl", enrol.MinCertificateTTL <= ttl && ttl <= enrol.MaxCertificateTTL, "must be from %s to %s", enrol.MinCertificateTTL, enrol.MaxCertificateTTL)
	if !b.Server {
		b.warnIgnoredWithout("cluster.certificate_ttl", "server = true")
	}
	b.require("cluster.managed", !b.Dev, "cannot be set with -dev, which has no data directory")
	b.require("cluster.managed", b.ACL.Enabled, "needs acl.enabled, or any caller could invite a server")
	b.require("datacenter", b.Datacenter != "node", `cannot be "node" with cluster.managed, since a client's certificate could then have the servers' name`)
	b.refuseIfManaged("encrypt encrypt_verify_incoming encrypt_verify_outgoing disable_keyring_file", "the servers give out the gossip key")
	b.refuseIfManaged("auto_encrypt.tls auto_encrypt.allow_tls", "the servers give out the certificates")
	b.refuseIfManaged("node_id disable_host_node_id", "a machine gets its node ID when it joins")
	b.refuseIfManaged("bootstrap bootstrap_expect", "the first server forms the cluster, and the others are invited")
	b.refuseIfManaged("acl.tokens.initial_management", "`muster cluster init` makes the first management token")
	b.refuseIfManaged("retry_join_wan serf_wan advertise_addr_wan", "such a cluster is one datacenter")
	b.require("primary_datacenter", b.PrimaryDatacenter == b.Datacenter, "cannot be another with cluster.managed: such a cluster is one datacenter")
	b.require("ports.serf_wan", !b.isSet("ports.serf_wan") || b.Ports.SerfWAN < 0, "cannot be set with cluster.managed: such a cluster is one datacenter")
	b.Ports.SerfWAN = -1
	for key := range strings.FieldsSeq("ca_file ca_path cert_file key_file verify_incoming verify_outgoing verify_server_hostname tls_min_version tls_cipher_suites") {
		b.refuseIfManaged("tls.defaults."+key+" tls.internal_rpc."+key, "the cluster port takes only TLS 1.3 and the cluster's own certificates. For the HTTPS API, use tls.https")
	}
}

func (b *builder) refuseIfManaged(keys, why string) {
	for key := range strings.FieldsSeq(keys) {
		b.require(key, !b.isSet(key), "cannot be set with cluster.managed: %s", why)
	}
}

// manageTLS gives the cluster port the strictest rules. Its certificates come when the agent starts.
func (b *builder) manageTLS() {
	b.TLS.IsManaged = true
	b.TLS.VerifyOutgoing = true
	b.TLS.VerifyServerHostname = true
	b.TLS.Cluster = tlsconf.Port{VerifyIncoming: b.Server}
}
