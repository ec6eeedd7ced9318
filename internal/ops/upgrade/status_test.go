package upgrade

import (
	"errors"
	"strings"
	"testing"

	"muster/internal/cluster"
	"muster/internal/store"
)

func TestARefusalNamesThoseWhoWouldHaveToReadTheFeature(t *testing.T) {
	agents := []Agent{
		{Name: "new-server", Role: Peer, Level: 3}, {Name: "old-server", Role: Peer, Level: 2}, {Name: "kept-out", Role: NonPeer, Level: 1},
		{Name: "new-client", Role: Client, Level: 3}, {Name: "old-client", Role: Client, Level: 1, Down: true},
		{Name: "far", Role: Secondary, Datacenter: "dc2", Level: 1},
	}
	for _, c := range []struct {
		level   store.Level
		readers store.Readers
		want    string
	}{
		{1, store.Clients | store.Datacenters, ""},
		{2, 0, ""},
		{3, 0, `upgrade the servers "old-server".`},
		{2, store.Clients, `upgrade the client agents "old-client" (down). Remove`},
		{2, store.Datacenters, `upgrade the other datacenters' servers "far" in dc2.`},
	} {
		err := Status{2, agents}.Check([]store.Feature{{Name: "a cape", Level: c.level, Readers: c.readers}})
		if c.want == "" && err != nil || c.want != "" && (!errors.Is(err, cluster.ErrLevel) || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("level %d for readers %b: got %v, want %q", c.level, c.readers, err, c.want)
		}
	}
	if err := (Status{1, agents[:1]}).Check([]store.Feature{{Level: 2}}); err == nil || !strings.Contains(err.Error(), "try again") {
		t.Errorf("before the leader has raised the level: %v", err)
	}
}
