package agenttest

import (
	"path/filepath"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// UnmountSecrets removes the tmpfs of each task under dir, as a reboot does. They outlive an agent, like the tasks.
func UnmountSecrets(t testing.TB, dir string) {
	t.Helper()
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		t.Fatal(err)
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range mounts {
		if m.Source == "muster-secrets" {
			_ = unix.Unmount(m.Mountpoint, unix.MNT_DETACH) // an agent that still runs may have been quicker
		}
	}
}
