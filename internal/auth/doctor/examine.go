package doctor

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"muster/internal/auth/identity"
	"muster/internal/lib/tlsconf"
	"muster/internal/ops/snapshot"
)

// Limits of one Report. With them it fits in route.DefaultMaxBody, however JSON spells it.
const (
	maxPerCheck = 16
	maxText     = 1024
)

// Facts are what one agent knows of itself.
type Facts struct {
	Now       time.Time
	Server    bool
	NomadOnly bool // remedies speak of Nomad's settings

	ACLs, AllowByDefault bool
	ServesDNS            bool
	Slots                []identity.SlotStatus // the slots that hold a token
	// Anonymous is nil where a default token stands in, or there is no Consul API.
	Anonymous *identity.SlotStatus
	// NomadAnonymous is the same everywhere, so only a server with a scheduler gives it.
	NomadAnonymous *identity.SlotStatus
	Stuck          []Stuck

	TLS           tlsconf.Config
	PlainHTTP     []netip.AddrPort // of Consul's API
	PlainNomad    []netip.AddrPort
	PlainGossip   bool
	KeyedPort     bool   // the gossip key guards the cluster port
	NeedPlainText string // the agents for which a server with that key still takes plain text

	Certificates []tlsconf.FileCertificate
	Issued       *x509.Certificate // by auto_encrypt, or in a managed cluster
	MeshRoot     time.Time         // when it expires; zero unless this is a server with a mesh

	ReplicationFault string   // why a secondary's leader cannot copy from the primary, if it cannot
	NodeFault        string   // why the agent's scheduler client takes no allocations, if it does not
	WaitingNodes     []string // on the leader, the names of the nodes that wait to be adopted
	UnlimitedJobs    []string // on the leader, namespace/ID of each job that no submitter's rights limit

	// These are set on the leader.
	StuckJobs, CrashingJobs []JobFault
	Backups                 snapshot.Status // its own part
}

// A Stuck is a local service or check that ACLs keep from being synced.
type Stuck struct {
	Kind, ID         string
	Service          string // its name, or that of a check's service
	Reason, Decision string
	ToAllow          []string
}

// Examine runs the checks that concern one agent.
func Examine(f Facts) (o Outcome) {
	if f.ReplicationFault != "" {
		o.Findings = append(o.Findings, Finding{
			Check: Replication, Problem: "Changes to tokens, policies and intentions do not reach this datacenter, revocations included: " + f.ReplicationFault,
			Remedy: "Mend that cause; the leader tries again every 3 s. See docs/reference/datacenters.md.",
		})
	}
	o.nodes(f)
	o.jobs(f)
	o.backups(f)
	o.certificates(f)
	o.plainTextAgents(f)
	if f.ACLs {
		o.defaultToken(f)
		o.dnsToken(f)
		o.deadTokens(f)
		o.stuck(f)
		o.unlimitedJobs(f)
		o.plainText(f)
	} else {
		o.Notes = []Finding{{Problem: "ACLs are off, so anybody who can reach an agent may do anything, and the checks of tokens, registrations and no-tls do not apply."}}
	}
	for _, list := range o.lists() {
		*list = bounded(merged(*list))
	}
	return o
}

func (o *Outcome) nodes(f Facts) {
	if f.NodeFault != "" {
		o.find(Node, f.NodeFault, "Mend that cause. The node's running tasks go on, and it takes work again by itself.")
	}
	if len(f.WaitingNodes) > 0 {
		o.find(Node, "These nodes have tasks that this cluster's state does not know, and wait: "+ListSome(f.WaitingNodes)+".",
			"If the servers lost their data, restore a snapshot. Otherwise move the nodes here with `muster node adopt`, which stops their tasks.")
	}
}

// bounded cuts findings, which are in order of their checks, down to the limits.
func bounded(findings []Finding) (kept []Finding) {
	clip := func(text string) string {
		if len(text) > maxText {
			return strings.ToValidUTF8(text[:maxText], "") + "…"
		}
		return text
	}
	count := map[Check]int{}
	for _, f := range findings {
		count[f.Check]++
		switch {
		case count[f.Check] <= maxPerCheck:
			f.Problem = clip(f.Problem)
			f.Remedy = clip(f.Remedy)
			f.Service = clip(f.Service)
			kept = append(kept, f)
		case count[f.Check] == maxPerCheck+1:
			kept = append(kept, Finding{
				Check: f.Check, Problem: fmt.Sprintf("There are more of these than the %d that an agent reports.", maxPerCheck), Remedy: "Mend those, and look again.",
			})
		}
	}
	return kept
}
