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

	"filippo.io/age"
	"github.com/hashicorp/go-hclog"

	"muster/internal/api/route/routetest"
)

func TestSchedule(t *testing.T) {
	var log bytes.Buffer
	leader := routetest.New(t)
	leader.Serve(nil)
	s := &Schedule{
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

func TestAScheduleWithRecipientsWritesNoPlainArchive(t *testing.T) {
	leader := routetest.New(t)
	leader.Serve(nil)
	key, _ := age.GenerateX25519Identity()
	recipients := writeFile(t, key.Recipient().String())
	s := &Schedule{
		Server: leader.Cluster, NodeID: "n", NodeName: "alpha", Datacenter: "dc1", Logger: hclog.NewNullLogger(),
		Settings: Settings{Path: t.TempDir(), Interval: time.Hour, Retain: 1},
	}
	start := time.Now().Add(-3 * time.Hour).Truncate(time.Hour)
	s.saveIfDue(t.Context(), start) // a plain one, from before there were recipients
	s.RecipientsFile = recipients
	s.saveIfDue(t.Context(), start.Add(time.Hour))
	if err := os.Remove(recipients); err != nil {
		t.Fatal(err)
	}
	s.saveIfDue(t.Context(), start.Add(2*time.Hour))

	status := s.Status()
	if last := status.Last; last == nil || !last.Time.Equal(start.Add(time.Hour)) || last.Server != "alpha" || !last.Encrypted || !last.Own {
		t.Fatalf("the last snapshot is %+v", last)
	}
	if failure := status.LastFailure; failure == nil || !failure.Time.After(status.Last.Time) || !strings.Contains(failure.Error, recipients) {
		t.Errorf("the last failure is %+v", failure)
	}
	if entries, _ := os.ReadDir(s.Path); len(entries) != 1 {
		t.Errorf("the directory holds %v", entries)
	}
	if meta, _, err := ReadFile(status.Last.File, writeFile(t, key.String())); err != nil || !meta.Encrypted {
		t.Errorf("read it: %+v, %v", meta, err)
	}
}
