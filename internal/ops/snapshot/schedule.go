package snapshot

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"filippo.io/age"
	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/cluster"
	"muster/internal/lib/syncdir"
	"muster/internal/lib/wait"
)

const (
	saveRetry       = time.Minute
	stampLayout     = "20060102T150405Z.snap"
	encryptedSuffix = ".age"
)

// Settings are the snapshots block, which only Muster has.
type Settings struct {
	Interval time.Duration // at least a second, or 0 for no snapshots
	Retain   int           // at least 1
	Path     string        // of the directory
	// Scheduled snapshots are encrypted to these public keys, and to those in the file.
	Recipients     []string
	RecipientsFile string `key:"recipients_file"`

	// RestoreFile is the snapshot from which a server without state starts.
	RestoreFile         string `key:"restore_file"`
	RestoreIdentityFile string `key:"restore_identity_file"`
}

// DefaultSettings take no snapshots.
var DefaultSettings = Settings{Retain: 24}

// ReadRecipients returns the recipients of scheduled snapshots, as their file lists them now.
func (s Settings) ReadRecipients() ([]age.Recipient, error) {
	if s.RecipientsFile == "" {
		return Recipients(s.Recipients)
	}
	return Recipients(s.Recipients, s.RecipientsFile)
}

// A Schedule has the leader save an archive once in every period. Periods are
// fixed to the clock, and the directory shows which periods have an archive, so neither
// an election nor a restart shifts them.
type Schedule struct {
	Server                       *cluster.Server
	NodeID, NodeName, Datacenter string
	Settings
	Logger hclog.Logger

	lastSaved   atomic.Int64 // the time of the last archive that this process saved, in Unix seconds
	lastFailure atomic.Pointer[Failure]
}

// A scheduled is one of a schedule's archives.
type scheduled struct {
	at        time.Time
	encrypted bool
}

// LeaderTask returns the task that saves the archives.
func (s *Schedule) LeaderTask() cluster.LeaderTask {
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
func (s *Schedule) saveIfDue(ctx context.Context, now time.Time) time.Time {
	period := now.Truncate(s.Interval)
	next := period.Add(s.Interval)
	err := s.saveUnlessSince(ctx, now, period.Truncate(time.Second))
	if err == nil || ctx.Err() != nil {
		return next
	}
	s.Logger.Error("a scheduled snapshot failed", "error", err)
	s.lastFailure.Store(&Failure{Time: now.UTC(), Server: s.NodeName, Error: err.Error()})
	metrics.IncrCounter([]string{"snapshot", "scheduled", "failed"}, 1)
	return slices.MinFunc([]time.Time{next, now.Add(saveRetry)}, time.Time.Compare)
}

// saveUnlessSince saves an archive unless there is one from since or later, and then removes those that are not retained.
func (s *Schedule) saveUnlessSince(ctx context.Context, now, since time.Time) error {
	if err := os.MkdirAll(s.Path, 0o700); err != nil {
		return err
	}
	saved, err := s.list(now)
	if err != nil || len(saved) > 0 && !saved[len(saved)-1].at.Before(since) {
		return err
	}
	recipients, err := s.ReadRecipients()
	if err != nil {
		return err
	}
	path := s.path(scheduled{now, len(recipients) > 0})
	if err := s.save(ctx, path, recipients); err != nil {
		return err
	}
	s.lastSaved.Store(now.Unix())
	s.Logger.Info("saved a scheduled snapshot", "file", path)
	metrics.IncrCounter([]string{"snapshot", "scheduled", "saved"}, 1)
	for _, old := range saved[:max(len(saved)+1-s.Retain, 0)] {
		err = errors.Join(err, os.Remove(s.path(old)))
	}
	return err
}

func (s *Schedule) prefix() string { return "muster-" + s.Datacenter + "-" }

func (s *Schedule) path(archive scheduled) string {
	name := s.prefix() + archive.at.UTC().Format(stampLayout)
	if archive.encrypted {
		name += encryptedSuffix
	}
	return filepath.Join(s.Path, name)
}

// list returns the schedule's own archives up to now, oldest first.
func (s *Schedule) list(now time.Time) (saved []scheduled, err error) {
	entries, err := os.ReadDir(s.Path)
	for _, entry := range entries {
		stamp, encrypted := strings.CutSuffix(strings.TrimPrefix(entry.Name(), s.prefix()), encryptedSuffix)
		at, err := time.Parse(stampLayout, stamp)
		archive := scheduled{at, encrypted}
		if err == nil && entry.Type().IsRegular() && entry.Name() == filepath.Base(s.path(archive)) && !at.After(now) {
			saved = append(saved, archive)
		}
	}
	return saved, err
}

// save gives the archive its name only when it is on disk and has been read back.
func (s *Schedule) save(ctx context.Context, path string, recipients []age.Recipient) error {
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
	archive, into := io.Pipe()
	var writer sync.WaitGroup
	writer.Go(func() { into.CloseWithError(Write(into, s.Server.Store().Snapshot(), s.Server.Term())) })
	_, err = Save(file, archive, recipients)
	archive.CloseWithError(err)
	writer.Wait()
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := os.Rename(partial, path); err != nil {
		return err
	}
	return syncdir.Sync(s.Path)
}
