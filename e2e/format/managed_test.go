package format_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
)

const managedFixture = "dc1-managed"

// managed writes a server that has started from another's snapshot. So its Raft snapshot has every kind of row, and its log every command.
func (g generator) managed(t *testing.T) {
	lost := exercise.NewMachine(t, "lost", "").Init()
	exercise.NewMachine(t, "early", "").Join(lost.Invite("-uses", "2"))
	t.Chdir(t.TempDir()) // the data directory records the file's path
	check(t, os.WriteFile("lost.snap", []byte(lost.Do(root, "GET", "/v1/snapshot", nil).Want(http.StatusOK).Body), 0o600))
	lost.Stop()

	alpha := exercise.NewMachine(t, "alpha", `snapshots { interval = "0s" }`).Init("-snapshot", "lost.snap")
	exercise.AwaitMembers(alpha)
	invitation := alpha.Invite("-uses", "3", "-ttl", "8760h", "-description", "web group")
	exercise.NewMachine(t, "late", "").Join(invitation)
	exercise.NewMachine(t, "evicted", "").Join(invitation)
	alpha.Run("evict", "evicted")
	alpha.Run("rotate")
	alpha.Run("revoke", strings.TrimSuffix(strings.Fields(alpha.Run("invite"))[1], ":"))
	alpha.Invite("-ttl", "1s")
	alpha.Stop()
	time.Sleep(time.Second) // the next leader forgets that invitation
	alpha.Start()
	exercise.AwaitMembers(alpha)

	(&datacenter{t: t, Agent: &exercise.Agent{Process: alpha.Process}}).awaitRest()
	state := alpha.Do(root, "GET", "/v1/snapshot", nil).Want(http.StatusOK).Body
	alpha.Stop()
	f := filepath.Join(g.out, managedFixture)
	check(t, os.WriteFile(f+".zip", zipped(t, alpha.DataDir), 0o644))
	check(t, os.WriteFile(f+".snap", []byte(state), 0o644))
}

func wantFixtureMachines(t *testing.T, server *exercise.Machine) {
	exercise.AwaitMembers(server)
	members := server.Members()
	if len(members) != 3 || members["early"].Status != "not started" || members["late"].Status != "not started" {
		t.Errorf("the members are %+v", members)
	}
	exercise.NewMachine(t, "evicted", "").Join(server.Invite())
}

func (f fixture) wantManagedServerToStart(t *testing.T) {
	alpha := exercise.NewMachine(t, "alpha", `node_name = "alpha", server = true, cluster { managed = true }, acl { enabled = true, default_policy = "deny" }`)
	alpha.Args = append(alpha.Args, "-data-dir", f.unpack(t))
	alpha.Start()
	wantFixtureMachines(t, alpha)
}

func (f fixture) wantManagedSnapshotToStart(t *testing.T) {
	wantFixtureMachines(t, exercise.NewMachine(t, "beta", "").Init("-snapshot", agenttest.File(t, string(f.read(t, ".snap")))))
}
