// Package member describes agents by their gossip tags,
// and serves the routes about membership and Raft.
package member

import (
	"net"
	"strconv"
	"time"

	"github.com/hashicorp/serf/serf"

	"muster/internal/lib/version"
	"muster/internal/store"
)

// Grace is how long the leader waits for a node that its gossip does not
// know. That is several of the 30 s rounds in which agents look for a lost server.
// Then the node counts as failed, which ends its sessions.
const Grace = 2 * time.Minute

// A Profile is what an agent says about itself in gossip.
type Profile struct {
	NodeID       string
	Datacenter   string
	Server       bool
	Port         int // of a server's cluster port
	Expect       int // a server's bootstrap_expect
	Bootstrap    bool
	SecretDigest string // see Digest
	WAN          string // where a server gossips with other datacenters, if it does
	Address      string // the node's address in the catalog, if that differs from its gossip address
	// Region and NomadDatacenter are empty unless the agent has a scheduler.
	Region, NomadDatacenter string

	// These are read from other members. Tags ignores them, and writes this build's version and level.
	Version string      // Muster's
	Level   store.Level // the highest feature level that the agent knows
	// PlainTextEnded is set by a server whose cluster port takes no more plain text.
	PlainTextEnded bool
}

// PlainTextTag is the tag of Profile.PlainTextEnded.
const PlainTextTag = "plain_text"

// Tags encodes the profile under the names that Consul's tools read.
func (p Profile) Tags() map[string]string {
	tags := map[string]string{
		"role": "node", "id": p.NodeID, "dc": p.Datacenter, "segment": "", "vsn": "2", "vsn_min": "2", "vsn_max": "3",
		"build": version.Consul + ":" + version.Revision(), "muster": version.Muster, "level": store.MaxLevel.String(), "auth": p.SecretDigest,
	}
	if p.Server {
		tags["role"] = "consul"
		tags["port"] = strconv.Itoa(p.Port)
		tags["raft_vsn"] = "3"
	}
	if p.Address != "" {
		tags["node_addr"] = p.Address
	}
	if p.WAN != "" {
		tags["wan"] = p.WAN
	}
	if p.Region != "" {
		tags["region"] = p.Region
		tags["nomad_dc"] = p.NomadDatacenter
	}
	if p.Bootstrap {
		tags["bootstrap"] = "1"
	} else if p.Expect > 0 {
		tags["expect"] = strconv.Itoa(p.Expect)
	}
	return tags
}

// ClusterAddress returns the address of a server's cluster port.
func ClusterAddress(m serf.Member) string { return net.JoinHostPort(m.Addr.String(), m.Tags["port"]) }

// ProfileOf decodes a member's tags.
func ProfileOf(m serf.Member) Profile {
	port, _ := strconv.Atoi(m.Tags["port"])
	expect, _ := strconv.Atoi(m.Tags["expect"])
	return Profile{
		NodeID: m.Tags["id"], Datacenter: m.Tags["dc"], Server: m.Tags["role"] == "consul", Port: port,
		Expect: expect, Bootstrap: m.Tags["bootstrap"] != "", SecretDigest: m.Tags["auth"], WAN: m.Tags["wan"], Address: m.Tags["node_addr"],
		Region: m.Tags["region"], NomadDatacenter: m.Tags["nomad_dc"],
		Version: m.Tags["muster"], Level: store.ParseLevel(m.Tags["level"]), PlainTextEnded: m.Tags[PlainTextTag] != "",
	}
}

// A Member is an agent in the pool, as clients see it.
type Member struct {
	Name                                  string
	Addr                                  net.IP
	Port                                  uint16
	Tags                                  map[string]string
	Status                                serf.MemberStatus
	ProtocolMin, ProtocolMax, ProtocolCur uint8
	DelegateMin, DelegateMax, DelegateCur uint8
}

// StatusRank ranks the members that claim the same name or ID. The member with the highest rank is the one to believe.
func StatusRank(status serf.MemberStatus) int {
	switch status {
	case serf.StatusAlive, serf.StatusLeaving:
		return 2
	case serf.StatusFailed:
		return 1
	}
	return 0
}
