package snapshot

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/api/route/routetest"
)

func TestSchedule(t *testing.T) {
	var log bytes.Buffer
	leader := routetest.New(t)
	leader.Serve(nil)
	s := Schedule{
		Server: leader.Cluster, NodeID: "n", Datacenter: "dc1", Settings: Settings{Path: t.TempDir(), Interval: time.Hour, Retain: 2},
		Logger: hclog.New(&hclog.LoggerOptions{Output: &log}),
	}
	foreign := []string{"20200101T000000Z.snap", "muster-dc1-20200101T000000Z.snap.keep", "muster-dc2-20200101T000000Z.snap"}
	for _, name := range foreign {
		if err := os.WriteFile(filepath.Join(s.Path, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	step := func(clock, wantNext string, wantKept ...string) {
		t.Helper()
		now, _ := time.Parse("20060102 1504", "20300101 "+clock)
		if next := s.saveIfDue(t.Context(), now).Format("1504"); next != wantNext {
			t.Errorf("at %s the next look is at %s, want %s", clock, next, wantNext)
		}
		want := slices.Clone(foreign)
		for _, kept := range wantKept {
			want = append(want, "muster-dc1-20300101T"+kept+"00Z.snap")
		}
		var got []string
		entries, _ := os.ReadDir(s.Path)
		for _, entry := range entries {
			if !entry.IsDir() {
				got = append(got, entry.Name())
			}
		}
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Errorf("at %s: got %v, want %v", clock, got, want)
		}
	}
	step("1020", "1100", "1020")
	step("1040", "1100", "1020") // as after a restart
	step("1100", "1200", "1020", "1100")
	step("1530", "1600", "1100", "1530")

	obstacle := filepath.Join(s.Path, "muster-dc1-20300101T160000Z.snap")
	if err := os.Mkdir(obstacle, 0o700); err != nil {
		t.Fatal(err)
	}
	step("1600", "1601", "1100", "1530")
	if !strings.Contains(log.String(), "a scheduled snapshot failed") {
		t.Errorf("log: %s", &log)
	}
	step("1601", "1700", "1530", "1601")

	file, err := os.Open(filepath.Join(s.Path, "muster-dc1-20300101T160100Z.snap"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if info, _ := file.Stat(); runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Errorf("mode %v", info.Mode())
	}
	if _, _, err := Read(file); err != nil {
		t.Error(err)
	}
}
