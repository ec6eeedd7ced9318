package resident

import (
	"os"
	"slices"
	"testing"
)

func TestOnlyUnmodifiedReadOnlyMappingsOfTheProgramAreReleased(t *testing.T) {
	const smaps = `1000-2000 r-xp 00000000 fe:00 7    /my bin/muster
Anonymous:             0 kB
2000-3000 r--p 00001000 fe:00 7    /my bin/muster
Anonymous:             4 kB
3000-4000 rw-p 00002000 fe:00 7    /my bin/muster
Anonymous:             0 kB
4000-5000 r--s 00000000 fe:00 8    /data/raft.db
Anonymous:             0 kB
5000-6000 r--p 00000000 00:00 0
Anonymous:             0 kB
`
	if got := unmodified(smaps, "/my bin/muster"); !slices.Equal(got, []mapping{{0x1000, 0x2000}}) {
		t.Errorf("got %x", got)
	}
}

func TestTheProcessFindsItsOwnProgramAndOutlivesTheRelease(t *testing.T) {
	program, _ := os.Readlink("/proc/self/exe")
	smaps, _ := os.ReadFile("/proc/self/smaps")
	if len(unmodified(string(smaps), program)) == 0 {
		t.Errorf("found no mapping of %s", program)
	}
	if err := ReleaseStartup(); err != nil {
		t.Error(err)
	}
}
