package config

import (
	"cmp"
	"math"
	"path/filepath"
	"strings"
	"time"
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
		b.warnIgnoredWithout("snapshots.retain snapshots.path", "snapshots.interval")
	case !b.Server:
		b.warnIgnoredWithout("snapshots.interval", "server = true")
		s.Interval = 0
	default:
		b.require("snapshots.interval", s.Interval >= time.Second && s.Interval%time.Second == 0, "must be a whole number of seconds")
		b.require("snapshots.interval", s.Path != "" || !b.Dev, "needs snapshots.path with -dev")
		b.within("snapshots.retain", s.Retain, 1, 100_000)
		s.Path = cmp.Or(s.Path, filepath.Join(b.DataDir, "backups"))
	}
}
