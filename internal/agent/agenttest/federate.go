package agenttest

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"muster/internal/config"
)

// WAN returns the configuration of a server in a datacenter whose primary is dc1. It gossips
// on the WAN at its Spare port, briskly, and joins the servers of others there.
func (p Ports) WAN(datacenter string, others ...Ports) string {
	var addresses []string
	for _, other := range others {
		addresses = append(addresses, fmt.Sprintf("%q", Loopback(other.Spare)))
	}
	return fmt.Sprintf(`datacenter = %q, primary_datacenter = "dc1", ports { serf_wan = %d }, retry_join_wan = [%s], retry_interval_wan = "1s"
		gossip_wan { gossip_interval = "100ms", probe_interval = "500ms", probe_timeout = "300ms", suspicion_mult = 4 }`, datacenter, p.Spare, strings.Join(addresses, ", "))
}

// DenyAbroad is Deny for a secondary datacenter, which replicates with Root.
const DenyAbroad = `acl { enabled = true, default_policy = "deny", tokens { replication = "` + Root + `" } }`

// Federate runs a lone server named alpha in each of dc1, the primary, and dc2, with ACLs that
// deny by default. It returns once dc2 has its copy. Each of hcl is a further -hcl flag for both.
func Federate(t testing.TB, hcl ...string) (dc1, dc2 *Agent) {
	t.Helper()
	start := func(ports Ports, own ...string) *Agent {
		args := []string{"-server", "-bootstrap", "-data-dir", t.TempDir(), "-node", "alpha", "-hcl", ports.HCL()}
		for _, fragment := range append(own, hcl...) {
			args = append(args, "-hcl", fragment)
		}
		a := RunAs(t, config.Consul, ports, args...)
		a.AwaitLeader()
		return a
	}
	first := ReservePorts(t)
	second := ReservePorts(t)
	dc1 = start(first, first.WAN("dc1"), Deny)
	dc2 = start(second, second.WAN("dc2", first), DenyAbroad)
	dc2.AwaitCopy()
	Eventually(t, "the way to dc2", func() bool { return dc1.Do("", "GET", "/v1/status/leader?dc=dc2", nil).Status == http.StatusOK })
	return dc1, dc2
}

// AwaitCopy returns once a secondary datacenter has replicated from the primary.
func (a API) AwaitCopy() {
	a.T.Helper()
	Eventually(a.T, "a copy from the primary", func() bool {
		status, _, err := a.Client("").ACL().Replication(nil)
		return err == nil && status.LastSuccess.After(status.LastError)
	})
}
