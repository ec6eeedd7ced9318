//go:build clients && linux

package csi_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/csiplugin/csitest"
)

// writeOn has the job db write without a pause on one node. It goes on for a second after it is told to stop.
func (s *site) writeOn(node string) {
	const script = "trap 'left=20' TERM INT; left=-1; while [ $left != 0 ]; do echo $NOMAD_ALLOC_ID >> /data/trail; sleep 0.05; left=$((left-1)); done"
	s.run(csitest.WriterJob("db", "db", single, script, fmt.Sprintf("constraint {\nattribute = \"${node.unique.name}\"\nvalue = %q\n}", node), ""))
}

// awaitTurns waits until the nth writer has written for over a second, and fails if two have ever taken turns.
func (s *site) awaitTurns(disk string, n int) {
	s.Helper()
	var turns []string
	s.eventually(fmt.Sprint("writer ", n), func() bool {
		lines := s.Lines(disk, "trail")
		turns = slices.Compact(slices.Clone(lines))
		return len(turns) > n || len(turns) == n && len(lines)-slices.Index(lines, turns[n-1]) > 25
	})
	if len(turns) != n {
		s.Fatalf("the volume was written by %v in turn, want %d writers", turns, n)
	}
}

func TestARestoreWaitsForTheWriterThatItsSnapshotLacks(t *testing.T) {
	for _, flag := range []string{"-attach=true", "-attach=false"} {
		t.Run(flag, func(t *testing.T) {
			s := start(t, flag)
			disk := s.create(csitest.Volume("db", single))
			s.writeOn("a")
			s.awaitTurns(disk, 1)
			saved := s.server.Do("", "GET", "/v1/operator/snapshot", nil).Want(http.StatusOK).Body
			s.writeOn("b")
			s.awaitTurns(disk, 2)

			s.clients["b"].Signal(syscall.SIGSTOP) // its task goes on writing
			t.Cleanup(func() { s.clients["b"].Signal(syscall.SIGCONT) })
			s.server.Do("", "PUT", "/v1/operator/snapshot", saved).Want(http.StatusOK)
			s.await("/v1/job/db/allocations", "node b has yet to report what it has mounted")
			s.clients["b"].Signal(syscall.SIGCONT)
			s.awaitTurns(disk, 3)
			s.stop("db")
			s.awaitFree("db")
		})
	}
}

func TestAnOperatorDetachesAVolumeFromANodeWithNoClaim(t *testing.T) {
	s := start(t)
	disk := s.create(csitest.Volume("db", single))
	s.writeOn("b")
	s.awaitTurns(disk, 1)
	b := s.volume("db").Claims[0].NodeID
	mend := s.Fail("ControllerUnpublishVolume", "rate limit")
	s.stop("db")
	s.await("/v1/volume/csi/db", "rate limit")
	s.server.Do("", "DELETE", "/v1/volume/csi/db/detach?force=true&node="+b, nil).Want(http.StatusOK) // although the provider has not detached it
	s.writeOn("a")
	s.await("/v1/volume/csi/db", "it is attached to [b]. If the provider has it attached to a node that no longer uses it, run `volume detach db NODE`")
	mend()
	must(t, s.nomad.CSIVolumes().Detach("db", b, nil))
	s.awaitTurns(disk, 2)
	if attached := slices.Collect(maps.Keys(s.Disk(disk).Attached)); !slices.Equal(attached, []string{"a"}) {
		t.Errorf("the volume is attached to %v", attached)
	}
}

func TestVolumesThatAreCreatedAtOnceNeverShareTheirData(t *testing.T) {
	s := start(t)
	const rivals = 8
	failures := make(chan error)
	for i := range rivals {
		go func() {
			v := csitest.Volume(fmt.Sprint("db", i), single)
			v.Name = "db"
			_, _, err := s.nomad.CSIVolumes().Create(v, nil)
			failures <- err
		}()
	}
	for range rivals {
		if err := <-failures; err != nil {
			wantError(t, err, "choose another name")
		}
	}
	made, _, err := s.nomad.CSIVolumes().List(new(api.QueryOptions))
	if must(t, err); len(made) != 1 {
		t.Errorf("%d volumes have the provider's one", len(made))
	}
}
