package config

import (
	"cmp"
	"math"
	"path/filepath"
	"strings"
	"time"

	"muster/internal/ops/snapshot"
)

// warnIgnoredWithout warns of the keys that are set, since the one they serve is not.
func (b *builder) warnIgnoredWithout(keys, without string) {
	for key := range strings.FieldsSeq(keys) {
		if b.isSet(key) {
			b.warn(b.origin(key), "%s is ignored without %s", key, without)
		}
	}
}

func (b *builder) checkLogs() {
	b.require("log_rotate_bytes", b.LogRotateBytes >= 0, "cannot be negative")
	b.within("log_rotate_max_files", b.LogRotateMaxFiles, -1, math.MaxInt32)
	b.LogRotateDuration = cmp.Or(b.LogRotateDuration, 24*time.Hour)
	if b.LogFile == "" {
		b.warnIgnoredWithout("log_rotate_bytes log_rotate_duration log_rotate_max_files", "log_file")
	}
	if !b.EnableSyslog {
		b.warnIgnoredWithout("syslog_facility syslog_socket", "enable_syslog")
	}
}

func (b *builder) checkSnapshots() {
	switch s := &b.Snapshots; {
	case s.Interval == 0:
		b.warnIgnoredWithout("snapshots.retain snapshots.path snapshots.recipients snapshots.recipients_file", "snapshots.interval")
	case !b.Server:
		b.warnIgnoredWithout("snapshots.interval", "server = true")
		s.Interval = 0
	default:
		b.require("snapshots.interval", s.Interval >= time.Second && s.Interval%time.Second == 0, "must be a whole number of seconds")
		b.require("snapshots.interval", s.Path != "" || !b.Dev, "needs snapshots.path with -dev")
		b.within("snapshots.retain", s.Retain, 1, 100_000)
		s.Path = cmp.Or(s.Path, filepath.Join(b.DataDir, "backups"))
		b.checkRecipients()
	}
	b.checkRestore()
}

// checkRecipients also refuses an empty file name, which would leave the snapshots unencrypted.
func (b *builder) checkRecipients() {
	const list, file = "snapshots.recipients", "snapshots.recipients_file"
	s := b.Snapshots
	b.require(file, s.RecipientsFile != "" || !b.isSet(file), "cannot be empty")
	if _, err := snapshot.Recipients(s.Recipients); err != nil {
		b.fail(b.origin(list), "%s: %v", list, err)
	} else if _, err := s.ReadRecipients(); err != nil {
		b.fail(b.origin(file), "%s: %v", file, err)
	}
}

func (b *builder) checkRestore() {
	const key = "snapshots.restore_file"
	if !b.isSet(key) {
		b.warnIgnoredWithout("snapshots.restore_identity_file", key)
		return
	}
	b.require(key, b.Snapshots.RestoreFile != "", "cannot be empty")
	b.require(key, b.Server, "is only for a server")
	b.require(key, !b.Dev, "needs a data directory, which -dev does not use")
}
