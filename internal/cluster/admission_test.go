package cluster

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/serf"
)

func poolConfig(name, id string) GossipConfig {
	return GossipConfig{
		NodeName: name, Bind: loopback, Advertise: loopback, Logger: hclog.NewNullLogger(),
		Tags: map[string]string{"muster": "1", "dc": "dc1", "id": id},
	}
}

func openPool(t *testing.T, config GossipConfig) *Pool {
	t.Helper()
	p, err := OpenPool(config)
	check(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func join(from, to *Pool) error {
	_, err := from.Join([]string{to.Addr()}, true)
	return err
}

func awaitStatus(t *testing.T, p *Pool, name string, status serf.MemberStatus) {
	t.Helper()
	timeout := time.After(time.Minute)
	for {
		changed := p.Changed()
		if slices.ContainsFunc(p.Members(), func(m serf.Member) bool { return m.Name == name && m.Status == status }) {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			t.Fatalf("%s never became %s", name, status)
		}
	}
}

func TestSerfEncodesTagsAsDecodeTagsExpects(t *testing.T) {
	config := poolConfig("alpha", "1")
	config.Tags["empty"] = ""
	config.Tags["long"] = strings.Repeat("é", 100)
	meta := openPool(t, config).Memberlist().LocalNode().Meta
	// 0x85 starts a MessagePack map of five entries.
	if len(meta) < 2 || meta[0] != serfTagsMarker || meta[1] != 0x85 {
		t.Errorf("the member's meta is %x", meta)
	}
	if got := decodeTags(meta); !maps.Equal(got, config.Tags) {
		t.Errorf("decodeTags = %q, want %q", got, config.Tags)
	}
}

func TestSerfLeavesTheAdmissionAsMemberlistsDelegate(t *testing.T) {
	alpha := openPool(t, poolConfig("alpha", "1"))
	_, merges := alpha.settings.Merge.(*admission)
	_, checksAlive := alpha.settings.Alive.(*admission)
	if !merges || !checksAlive {
		t.Errorf("the delegates are %T and %T", alpha.settings.Merge, alpha.settings.Alive)
	}
	remote := poolConfig("bravo", "2")
	remote.Tags["dc"] = "dc2"
	if err := join(alpha, openPool(t, remote)); err == nil || !strings.Contains(err.Error(), `is in datacenter "dc2"`) {
		t.Errorf("a join of another datacenter: %v", err)
	}
}

// This is what serf's own merge delegate cannot do: memberlist must pass on the state of the other side's members.
func TestANameIsTakenByALiveMemberAndNotByAFailedOne(t *testing.T) {
	for _, failed := range []bool{false, true} {
		config := poolConfig("alpha", "1")
		if failed {
			config.Tuning = GossipTuning{ProbeInterval: 100 * time.Millisecond, ProbeTimeout: 50 * time.Millisecond}
		}
		alpha := openPool(t, config)
		older := openPool(t, poolConfig("bravo", "2"))
		newer := openPool(t, poolConfig("bravo", "3"))
		check(t, join(alpha, older))
		if failed {
			check(t, older.Close())
			awaitStatus(t, alpha, "bravo", serf.StatusFailed)
		}
		err := join(newer, alpha)
		refused := err != nil && strings.Contains(err.Error(), "the same node name")
		if failed && err != nil || !failed && !refused {
			t.Errorf("with the older member failed=%v, the join gave %v", failed, err)
		}
	}
}
