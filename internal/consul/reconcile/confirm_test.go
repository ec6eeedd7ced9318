package reconcile

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/serf"

	"muster/internal/cluster"
	"muster/internal/lib/stall"
	"muster/internal/ops/member"
)

func openPool(t *testing.T, name string) *cluster.Pool {
	address := netip.MustParseAddrPort("127.0.0.1:0")
	tags := member.Profile{NodeID: uuid.NewString(), Datacenter: "dc1"}.Tags()
	pool, err := cluster.OpenPool(cluster.GossipConfig{NodeName: name, Bind: address, Advertise: address, Tags: tags, Logger: hclog.NewNullLogger()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

func TestAFailedMemberThatAnswersHasTimeToRefute(t *testing.T) {
	alive, dead := openPool(t, "alive"), openPool(t, "dead")
	c := confirmer{pool: openPool(t, "leader"), clock: new(stall.Clock)}
	members := []serf.Member{alive.LocalMember(), dead.LocalMember()}
	members[0].Status, members[1].Status = serf.StatusFailed, serf.StatusFailed
	if err := dead.Close(); err != nil {
		t.Fatal(err)
	}
	lost := []lostMember{{Name: "alive"}, {Name: "dead"}, {Name: "left", Gone: true}}
	got, postponed := c.confirm(lost, members)
	for try := 0; !postponed && try < 5; try++ { // on a busy machine a ping can time out
		got, postponed = c.confirm(lost, members)
	}
	if !slices.Equal(got, lost[1:]) || !postponed {
		t.Errorf("confirmed %v, and put some off: %v", got, postponed)
	}
	c.since["alive"] = time.Now().Add(-refuteWithin)
	if got, postponed := c.confirm(lost, members); !slices.Equal(got, lost) || postponed {
		t.Errorf("once its time is up: confirmed %v, and put some off: %v", got, postponed)
	}
}
