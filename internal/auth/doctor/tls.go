package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"muster/internal/auth/enrol"
	"muster/internal/ops/upgrade"
)

const (
	// ExpiryNotice is how long before its end a certificate needs renewing.
	ExpiryNotice = 30 * 24 * time.Hour
	// overdueFraction is the part of a certificate's lifetime after which auto_encrypt should have replaced it. It renews at 0.8 at the latest.
	overdueFraction = 0.85
)

func (o *Outcome) plainText(f Facts) {
	clusterFix := "verify_incoming, verify_outgoing and verify_server_hostname"
	gossipFix := "Give every agent the same encrypt, from `muster keygen`; " +
		"in a running cluster take the three steps in docs/reference/gossip.md, to their end."
	if f.NomadOnly {
		clusterFix = "tls.rpc and tls.verify_server_hostname"
		gossipFix = "Give every server the same server.encrypt, from `muster keygen`, and restart them together."
	}
	clusterFix = "Give every agent the same gossip key. Or give each a certificate (`muster tls ca create`, `muster tls cert create`), then set " + clusterFix + "; see docs/reference/tls.md."
	switch {
	case f.KeyedPort:
	case f.NomadOnly && !f.Server: // it follows the settings of its servers, which report for themselves
	case !f.TLS.Guarded():
		o.find(NoTLS, "ACLs are on, but the cluster port does not require TLS: tokens can be read off the network, and Raft is open to whoever reaches it.", clusterFix)
	case f.Server && !f.TLS.Cluster.VerifyIncoming:
		o.find(NoTLS, "ACLs are on, but without verify_incoming the cluster port takes requests, and their tokens, in plain text.", clusterFix)
	}
	exposed := func(addr netip.AddrPort) bool { return !addr.Addr().IsLoopback() }
	if slices.ContainsFunc(f.PlainHTTP, exposed) {
		o.find(NoTLS, "ACLs are on, but Consul's API listens beyond loopback in plain HTTP, so tokens can be read off the network.",
			`Set ports.https, and either ports.http = -1 or addresses.http = "127.0.0.1".`)
	}
	if slices.ContainsFunc(f.PlainNomad, exposed) {
		o.find(NoTLS, "ACLs are on, but Nomad's API listens beyond loopback in plain HTTP, so tokens can be read off the network.",
			`In the scheduler's configuration, set tls.http = true or addresses.http = "127.0.0.1".`)
	}
	if f.PlainGossip {
		o.find(NoTLS, "ACLs are on, but gossip does not require encryption, so whoever reaches its port can join as an agent.", gossipFix)
	}
}

func (o *Outcome) plainTextAgents(f Facts) {
	if f.NeedPlainText != "" {
		o.find(NoTLS, "The cluster port still takes plain text from anybody, because these agents are on Muster 0.1 or have not been seen since the server started: "+f.NeedPlainText+".",
			"Upgrade or start them; plain text then ends by itself. "+upgrade.RemoveGone+" One that gossip does not know is forgotten within an hour.")
	}
}

func (o *Outcome) certificates(f Facts) {
	ends := func(at time.Time) string {
		if at.Before(f.Now) {
			return "expired at " + at.UTC().Format(time.RFC3339)
		}
		return "expires at " + at.UTC().Format(time.RFC3339)
	}
	for _, held := range f.Certificates {
		if held.Cert.NotAfter.Sub(f.Now) >= ExpiryNotice {
			continue
		}
		kind := "certificate"
		remedy := "Replace the file (`muster tls cert create` makes one), then run `muster reload` or send SIGHUP."
		if held.Authority {
			kind = "CA"
			remedy = "Reload every agent after each step: append a new CA to the file, install certificates from it, remove the old CA."
		}
		o.find(Certificate, fmt.Sprintf("The %s %.100q, as loaded from %s, %s.", kind, held.Cert.Subject.CommonName, held.File, ends(held.Cert.NotAfter)), remedy)
	}
	const renew = "The agent's log says why it fails. It needs a leader, auto_encrypt.allow_tls on the servers, and node:write on its own name for its agent token."
	if cert := f.Issued; f.TLS.IsManaged {
		if renewal := enrol.RenewalTime(cert); f.Now.After(renewal.Add(cert.NotAfter.Sub(renewal) / 2)) {
			o.find(Certificate, "The agent has failed to renew its certificate, which "+ends(cert.NotAfter)+".",
				"The agent's log says why. It needs to reach the leader's cluster port, and its clock must be right.")
		}
	} else if cert == nil && f.TLS.UseIssued {
		o.find(Certificate, "auto_encrypt has not got the agent a certificate.", renew)
	} else if cert != nil && f.Now.Sub(cert.NotBefore).Seconds() > overdueFraction*cert.NotAfter.Sub(cert.NotBefore).Seconds() {
		o.find(Certificate, "auto_encrypt has failed to renew the agent's certificate, which "+ends(cert.NotAfter)+".", renew)
	}
	if !f.MeshRoot.IsZero() && f.MeshRoot.Sub(f.Now) < ExpiryNotice {
		o.find(Certificate, "The mesh CA's active root "+ends(f.MeshRoot)+". Twice LeafCertTTL before that, the leader replaces it with one of its own making.",
			"Run `muster connect ca rotate`, with RootCertTTL above 720h, or supply a new root with `muster connect ca set-config`.")
	}
}
