//go:build linux

package supervisor

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"
)

func TestANewSupervisorKillsOnlyWhatItCanProveWasATask(t *testing.T) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		edit   func(*Run)
		killed bool
	}{
		"the same process":             {func(*Run) {}, true},
		"a later process with its PID": {func(r *Run) { r.Birth-- }, false},
		"one of another boot":          {func(r *Run) { r.Boot = "earlier" }, false},
	} {
		t.Run(name, func(t *testing.T) {
			sleeper := exec.Command("sleep", "600")
			sleeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
			if err := sleeper.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() }()
			run := Run{ID: t.Name(), PID: sleeper.Process.Pid, Boot: string(boot), Birth: readProcess(sleeper.Process.Pid).startTime}
			c.edit(&run)
			record, _ := json.Marshal(run)
			dir := t.TempDir()
			_ = os.Mkdir(filepath.Join(dir, runsDir), 0o700)
			if err := os.WriteFile(filepath.Join(dir, (&child{Run: run}).file()), append(record, `{"ID":"cut o`...), 0o600); err != nil {
				t.Fatal(err)
			}

			client, err := Open(dir, hclog.NewNullLogger())
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			if lost, killed := client.Find(run.ID).Outcome().Lost, readProcess(run.PID).dead; !lost || killed != c.killed {
				t.Errorf("lost = %v and killed = %v, want true and %v", lost, killed, c.killed)
			}
		})
	}
}
