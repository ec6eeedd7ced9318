package config

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/ops/join"
)

// ec2Join is the retry_join_ec2 block, which provider=aws has replaced.
type ec2Join struct {
	Region          string
	TagKey          string     `key:"tag_key"`
	TagValue        string     `key:"tag_value"`
	AccessKeyID     acl.Secret `key:"access_key_id"`
	SecretAccessKey acl.Secret `key:"secret_access_key"`
}

func (b *builder) checkRole() {
	b.within("bootstrap_expect", b.BootstrapExpect, 0, math.MaxInt8)
	if !b.Server {
		b.require("server", !b.Dev, "cannot be false with -dev, which runs one server")
		b.require("bootstrap", b.Dev || !b.Bootstrap, "needs server = true")
		b.require("bootstrap_expect", b.BootstrapExpect == 0, "needs server = true")
		b.StayForTasks = !b.isSet("leave_on_terminate")
		b.LeaveOnTerminate = b.LeaveOnTerminate || b.StayForTasks
		b.SkipLeaveOnInterrupt = b.SkipLeaveOnInterrupt && b.isSet("skip_leave_on_interrupt")
		return
	}
	if b.BootstrapExpect > 1 {
		b.require("bootstrap_expect", !b.Bootstrap, "cannot be above 1 with bootstrap or -dev, which start a cluster of one")
		if b.BootstrapExpect%2 == 0 {
			b.warn(b.origin("bootstrap_expect"), "bootstrap_expect is even: %d servers survive no more failures than %d", b.BootstrapExpect, b.BootstrapExpect-1)
		}
	}
	b.Bootstrap = b.Bootstrap || b.BootstrapExpect == 1
}

func (b *builder) checkRaft() {
	b.require("raft_protocol", b.RaftProtocol == 3, "must be 3")
	b.require("raft_snapshot_interval", b.RaftSnapshotInterval == 0 || b.RaftSnapshotInterval >= 5*time.Millisecond, "must be at least 5ms")
	b.Performance.RaftMultiplier = cmp.Or(b.Performance.RaftMultiplier, cluster.DefaultMultiplier)
	b.within("performance.raft_multiplier", b.Performance.RaftMultiplier, 1, 10)
	b.positive("performance.rpc_hold_timeout", b.Performance.RPCHoldTimeout)
	b.positive("autopilot.last_contact_threshold", b.Autopilot.LastContactThreshold)
}

func (b *builder) checkGossip() {
	key, err := base64.StdEncoding.DecodeString(b.Encrypt.Reveal())
	b.require("encrypt", err == nil && slices.Contains([]int{0, 16, 24, 32}, len(key)), "must be 16, 24 or 32 bytes in base64; the keygen command makes one")
	b.findGossipKey()
	b.positive("retry_interval", b.RetryInterval)
	b.within("retry_max", b.RetryMax, 0, math.MaxInt32)
	b.ReconnectTimeout = cmp.Or(b.ReconnectTimeout, defaultReconnectTimeout)
	b.checkPool("gossip_lan", b.GossipLAN, "serf_lan_allowed_cidrs", b.SerfLANAllowedCIDRs)
}

func (b *builder) checkPool(block string, tuning cluster.GossipTuning, allowedKey string, allowed []netip.Prefix) {
	b.within(block+".gossip_nodes", tuning.GossipNodes, 0, 100)
	b.within(block+".retransmit_mult", tuning.RetransmitMult, 0, 100)
	b.within(block+".suspicion_mult", tuning.SuspicionMult, 0, 100)
	for _, prefix := range allowed {
		b.require(allowedKey, prefix.IsValid(), "must hold networks, such as 10.0.0.0/8")
	}
}

var joinProvider = regexp.MustCompile(`(?:^|\s)provider\s*=\s*"?([\w-]{1,32})`)

func (b *builder) resolveJoins() {
	b.RetryJoin, b.RetryJoinLookups = b.joinEntries(b.spell("retry_join"), b.RetryJoin)
	if b.EC2 != (ec2Join{}) {
		b.RetryJoinLookups = append(b.RetryJoinLookups, b.checkLookup(origin{source: "retry_join_ec2"}, b.ec2Lookup()))
	}
}

// joinEntries separates the hosts under key from its look-ups. A look-up is never
// quoted: it may hold credentials.
func (b *builder) joinEntries(key string, written []string) (hosts []string, lookups []acl.Secret) {
	for i, text := range written {
		at := b.origins[key][i]
		command, isExec := strings.CutPrefix(text, "exec=")
		switch provider := joinProvider.FindStringSubmatch(text); {
		case isExec && strings.TrimSpace(command) == "":
			b.fail(at, "%s: exec= needs a command", key)
		case isExec, provider != nil && provider[1] == "aws":
			lookups = append(lookups, b.checkLookup(at, acl.Secret(text)))
		case provider != nil:
			b.fail(at, "%s: provider=%s is not supported: use addresses, DNS names, exec= or provider=aws", key, provider[1])
		case strings.Contains(text, "=") && !strings.HasPrefix(text, "{{"):
			b.fail(at, "%s: an entry with an equals sign must start with exec= or name a provider=", key)
		default:
			hosts = b.addHosts(hosts, at, key, text, "")
		}
	}
	return hosts, lookups
}

func (b *builder) checkLookup(at origin, lookup acl.Secret) acl.Secret {
	if _, err := join.New(nil, []acl.Secret{lookup}); err != nil {
		b.fail(at, "%v", err)
	}
	return lookup
}

func (b *builder) ec2Lookup() acl.Secret {
	lookup := "provider=aws"
	var at origin
	for _, pair := range [][2]string{
		{"region", b.EC2.Region}, {"tag_key", b.EC2.TagKey}, {"tag_value", b.EC2.TagValue},
		{"access_key_id", b.EC2.AccessKeyID.Reveal()}, {"secret_access_key", b.EC2.SecretAccessKey.Reveal()},
	} {
		if pair[1] != "" {
			lookup += fmt.Sprintf(" %s=%q", pair[0], pair[1])
			at = b.origin("retry_join_ec2." + pair[0])
		}
	}
	if b.EC2.TagKey == "" || b.EC2.TagValue == "" {
		b.fail(at, "retry_join_ec2 needs both tag_key and tag_value")
	}
	return acl.Secret(lookup)
}
