package snapshot

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/cluster"
	"muster/internal/lib/wait"
)

const (
	saveRetry   = time.Minute
	stampLayout = "20060102T150405Z.snap"
)

// Settings are the snapshots block, which only Muster has.
type Settings struct {
	Interval time.Duration // at least a second, or 0 for no snapshots
	Retain   int           // at least 1
	Path     string        // of the directory
}

// DefaultSettings take no snapshots.
var DefaultSettings = Settings{Retain: 24}

// A Schedule has the leader save an archive once in every period. Periods are
// fixed to the clock, and the directory shows which periods have an archive, so neither
// an election nor a restart shifts them.
type Schedule struct {
	Server             *cluster.Server
	NodeID, Datacenter string
	Settings
	Logger hclog.Logger
}

// LeaderTask returns the task that saves the archives.
func (s Schedule) LeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "scheduled snapshots", Run: func(ctx context.Context) error {
		for {
			next := s.saveIfDue(ctx, time.Now())
			if !wait.Sleep(ctx, time.Until(next)) {
				return nil
			}
		}
	}}
}

// saveIfDue saves an archive if the period that contains now has none, and returns when to check again.
func (s Schedule) saveIfDue(ctx context.Context, now time.Time) time.Time {
	period := now.Truncate(s.Interval)
	next := period.Add(s.Interval)
	saved, err := s.list(now)
	if err == nil && (len(saved) == 0 || saved[len(saved)-1].Before(period.Truncate(time.Second))) {
		err = s.save(ctx, s.path(now))
		if err == nil {
			s.Logger.Info("saved a scheduled snapshot", "file", s.path(now))
			metrics.IncrCounter([]string{"snapshot", "scheduled", "saved"}, 1)
			for _, old := range saved[:max(len(saved)+1-s.Retain, 0)] {
				err = errors.Join(err, os.Remove(s.path(old)))
			}
		}
	}
	if err == nil || ctx.Err() != nil {
		return next
	}
	s.Logger.Error("a scheduled snapshot failed", "error", err)
	metrics.IncrCounter([]string{"snapshot", "scheduled", "failed"}, 1)
	return slices.MinFunc([]time.Time{next, now.Add(saveRetry)}, time.Time.Compare)
}

func (s Schedule) prefix() string { return "muster-" + s.Datacenter + "-" }

func (s Schedule) path(at time.Time) string {
	return filepath.Join(s.Path, s.prefix()+at.UTC().Format(stampLayout))
}

// list returns the times of the schedule's own archives up to now, oldest first.
func (s Schedule) list(now time.Time) (saved []time.Time, err error) {
	if err := os.MkdirAll(s.Path, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(s.Path)
	for _, entry := range entries {
		at, err := time.Parse(stampLayout, strings.TrimPrefix(entry.Name(), s.prefix()))
		if err == nil && entry.Type().IsRegular() && entry.Name() == filepath.Base(s.path(at)) && !at.After(now) {
			saved = append(saved, at)
		}
	}
	return saved, err
}

// save gives the archive its name only when it is on disk and has been read back.
func (s Schedule) save(ctx context.Context, path string) error {
	if err := s.Server.Await(ctx, cluster.Consistent); err != nil {
		return err
	}
	// Each server has one name for its partial file, so that a crash leaves at most one, and servers may share the directory.
	partial := filepath.Join(s.Path, "."+s.prefix()+s.NodeID+".partial")
	_ = os.Remove(partial)
	file, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	release := context.AfterFunc(ctx, func() { _ = file.Close() }) // the next term waits for this leader task to end
	defer release()
	err = Write(file, s.Server.Store().Snapshot(), s.Server.Term())
	err = errors.Join(err, file.Sync())
	if err == nil {
		_, err = Verify(io.NewSectionReader(file, 0, MaxSize))
	}
	err = errors.Join(err, file.Close())
	if err != nil {
		return err
	}
	if err := os.Rename(partial, path); err != nil || runtime.GOOS == "windows" { // which cannot sync a directory
		return err
	}
	dir, err := os.Open(s.Path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
