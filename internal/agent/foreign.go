package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"muster/internal/config"
)

// ownMark is an empty file in data_dir. Without it, a client agent's directory would look just like Consul's.
const ownMark = "muster-data"

// traces are the files that give another program's directory away, unless one of Muster's own is there too.
var traces = []struct {
	program, file string
	unless        []string
}{
	{"nomad", "serf/snapshot", nil},
	{"nomad", "raft/version", nil},
	{"nomad", "state.db", nil},
	{"consul", "raft/raft.db", []string{"raft/muster-format"}},
	{"consul", "raft/wal", []string{"raft/muster-format"}},
	{"consul", "serf/local.snapshot", []string{ownMark, "raft/muster-format", "local"}},
}

// refuseForeignData stops an agent that is pointed at Consul's or Nomad's data. It only looks, and runs before anything is written.
func refuseForeignData(c *config.Config) error {
	// Each directory is listed with the name that it has by default under Nomad's data_dir.
	type place struct{ dir, usual string }
	places := []place{{c.DataDir, "server"}}
	if s := c.Scheduler; s != nil && s.Client.Enabled {
		places = append(places, place{s.Client.StateDir, "client"}, place{s.Client.AllocDir, "alloc"})
	}
	for _, p := range places {
		if p.dir == "" {
			continue
		}
		root := filepath.Clean(p.dir)
		if c.Scheduler != nil && filepath.Base(root) == p.usual {
			root = filepath.Dir(root)
		}
		for _, dir := range []string{p.dir, root, filepath.Join(root, "server"), filepath.Join(root, "client")} {
			if program, file := traceIn(dir); program != "" {
				return fmt.Errorf("%s holds the data of a %s agent (%s), which Muster cannot use; nothing there was changed. "+
					"Give Muster a directory of its own, and copy the data from the running cluster with `muster migrate %[2]s`", root, program, file)
			}
		}
	}
	return nil
}

func traceIn(dir string) (program, file string) {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	}
	for _, trace := range traces {
		if has(trace.file) && !slices.ContainsFunc(trace.unless, has) {
			return trace.program, filepath.Join(dir, trace.file)
		}
	}
	return "", ""
}
