package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/config"
)

func TestForeignDataIsToldFromOurOwn(t *testing.T) {
	for files, want := range map[string]string{
		"":                                  "",
		"node-id serf/local.snapshot":       "consul",
		"raft/raft.db":                      "consul",
		"raft/wal/wal-meta.db":              "consul",
		"server/serf/snapshot":              "nomad",
		"client/state.db":                   "nomad",
		"muster-data client/state.db":       "nomad",
		"muster-data serf/local.snapshot":   "",
		"raft/raft.db raft/muster-format":   "",
		"client/muster.db client/client-id": "",
	} {
		dir := t.TempDir()
		for file := range strings.FieldsSeq(files) {
			path := filepath.Join(dir, file)
			if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
				t.Fatal(err)
			} else if err := os.WriteFile(path, nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		err := refuseForeignData(&config.Config{DataDir: dir})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), "muster migrate "+want) {
			t.Errorf("with %q: %v, want %q", files, err, want)
		}
	}
}
