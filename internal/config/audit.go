package config

import (
	"cmp"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"muster/internal/lib/logging"
)

// An auditBlock is spelt alike in Consul's files and in Nomad's.
type auditBlock struct {
	Enabled bool
	Sink    map[string]auditSink
	Filter  map[string]auditFilter
}

type auditSink struct {
	Type, Format, Path string
	Guarantee          string `key:"delivery_guarantee"`
	Mode               FileMode
	RotateDuration     time.Duration `key:"rotate_duration"`
	// For these two, 0 is no limit, and so not the same as unset.
	RotateBytes    *int64 `key:"rotate_bytes"`
	RotateMaxFiles *int   `key:"rotate_max_files"`
}

// sink returns the only sink, which is zero if none is given.
func (a auditBlock) sink() auditSink {
	for _, s := range a.Sink {
		return s
	}
	return auditSink{}
}

// auditFile checks an audit block, and returns its file or nil.
func (b *builder) auditFile(block auditBlock, dataDir string) *logging.FileConfig {
	if !block.Enabled {
		if block.Sink != nil && !b.isSet("audit.enabled") {
			b.warn(b.auditOrigin(), "audit.sink is ignored without audit.enabled")
		}
		return nil
	}
	if len(block.Sink) > 1 {
		b.fail(b.auditOrigin(), "a second audit.sink is not supported: an agent has one audit log; choose among %.100q", slices.Sorted(maps.Keys(block.Sink)))
		return nil
	}
	s := block.sink()
	only := func(key, value, choice string) {
		b.require("audit.sink."+key, value == "" || strings.EqualFold(value, choice), "%.100q is not supported: Muster has only %q", value, choice)
	}
	only("type", s.Type, "file")
	only("format", s.Format, "json")
	only("delivery_guarantee", s.Guarantee, "best-effort")
	b.require("audit.enabled", s.Path != "" || !b.Dev, "needs audit.sink.path with -dev")
	file := &logging.FileConfig{
		Path: cmp.Or(s.Path, filepath.Join(dataDir, "audit", "audit.json")), Mode: fs.FileMode(cmp.Or(s.Mode, 0o600)),
		MaxBytes: *cmp.Or(s.RotateBytes, new(int64(100<<20))), MaxAge: cmp.Or(s.RotateDuration, 24*time.Hour), MaxFiles: *cmp.Or(s.RotateMaxFiles, new(10)),
	}
	b.require("audit.sink.path", !isDir(file.Path) && !strings.HasSuffix(file.Path, "/"), "must name a file, not a directory")
	b.require("audit.sink.path", filepath.Clean(file.Path) != filepath.Clean(b.LogFile), "cannot be the log_file")
	b.require("audit.sink.mode", file.Mode&0o200 != 0, "must let the owner write")
	b.require("audit.sink.rotate_bytes", file.MaxBytes >= 0, "cannot be negative")
	b.within("audit.sink.rotate_max_files", file.MaxFiles, -1, math.MaxInt32)
	return file
}

// auditOrigin stands for the place of the last sink: only keys have one, and blocks none.
func (b *builder) auditOrigin() origin {
	return cmp.Or(b.origin("audit.sink.path"), b.origin("audit.sink.type"), b.origin("audit.enabled"))
}

// resolveAudit lets either API turn on the log that they share.
func (b *nomadBuilder) resolveAudit() {
	block, dataDir := b.nomad.Audit, b.nomad.DataDir
	if b.besideConsul {
		dataDir = b.DataDir
	}
	if block.Enabled && block.sink().Guarantee == "" {
		b.warn(b.origin("audit.enabled"), `audit.sink.delivery_guarantee is not set, and Nomad's default, "enforced", is ignored: `+
			`a request goes on even if its line cannot be written; set "best-effort"`)
	}
	if b.Audit != nil && block.Enabled && block.Sink == nil {
		return
	}
	switch file := b.auditFile(block, dataDir); {
	case b.Audit == nil:
		b.Audit = file
	case file != nil && *file != *b.Audit:
		b.warn(b.auditOrigin(), "audit.sink is ignored: both APIs follow Consul's audit.sink")
	case !block.Enabled && b.isSet("audit.enabled"):
		b.warn(b.origin("audit.enabled"), "audit.enabled is ignored: both APIs follow Consul's audit.enabled")
	}
}
