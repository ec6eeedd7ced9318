package client

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/client/allocdir"
)

// A logFile is one of the numbered files of a task's output.
type logFile struct {
	name  string
	index uint64
	size  int64
}

// logFiles returns the files whose names are prefix and a number, in order.
func logFiles(r allocRequest, prefix string) ([]logFile, error) {
	entries, err := inView(r, allocdir.Logs, (*allocdir.View).List)
	var files []logFile
	for _, entry := range entries {
		suffix, ok := strings.CutPrefix(entry.Name(), prefix)
		if index, err := strconv.ParseUint(suffix, 10, 31); ok && err == nil && entry.Mode().IsRegular() {
			files = append(files, logFile{path.Join(allocdir.Logs, entry.Name()), index, entry.Size()})
		}
	}
	slices.SortFunc(files, func(a, b logFile) int { return cmp.Compare(a.index, b.index) })
	return files, err
}

func streamLogs(r allocRequest) (any, error) {
	t, err := newTail(r, false)
	if err != nil {
		return nil, err
	}
	of, err := r.task(r.Query.Get("task"))
	if err != nil {
		return nil, err
	}
	kind := r.Query.Get("type")
	if kind != api.FSLogNameStdout && kind != api.FSLogNameStderr {
		return nil, wire.BadRequest("must provide log type (stdout/stderr)")
	}
	prefix := of.name + "." + kind + "."
	files, _ := logFiles(r, prefix)
	switch {
	case len(files) > 0:
	case *of.currentSpec().LogConfig.Disabled:
		return nil, wire.NotFound("task %q has its logs disabled", of.name)
	default:
		return nil, wire.NotFound("task %q not started yet. No logs available", of.name)
	}
	var total int64
	for _, f := range files {
		total += f.size
	}
	// Nomad sends the whole log for an offset of 0 from the end, which is what `alloc logs -f` asks for.
	t.fromEnd = t.fromEnd && t.offset > 0
	offset := t.start(total)
	for len(files) > 1 && offset >= files[0].size {
		offset = offset - files[0].size
		files = files[1:]
	}
	return t.stream(func() error {
		last := files[len(files)-1].index
		for at := &files[0]; at != nil && (t.follow || at.index <= last); offset = 0 {
			if at, err = t.copyLog(*at, offset, prefix); err != nil {
				return err
			}
		}
		return nil
	}), nil
}

// copyLog sends one file until there is a later one, which it returns, or the allocation is collected.
func (t *tail) copyLog(at logFile, offset int64, prefix string) (*logFile, error) {
	f, rotatedAway := inView(t.allocRequest, at.name, (*allocdir.View).Open)
	if rotatedAway == nil {
		defer f.Close()
	}
	for {
		// Listed first: once there is a later file, nothing more is written to this one.
		files, _ := logFiles(t.allocRequest, prefix)
		var err error
		if rotatedAway == nil {
			if offset, err = t.copy(f, at.name, offset); err != nil {
				return nil, err
			}
		}
		if i := slices.IndexFunc(files, func(f logFile) bool { return f.index > at.index }); i >= 0 {
			return &files[i], nil
		} else if !t.follow || !t.alloc.client.Has(t.alloc.id) {
			return nil, nil
		}
		if err := t.wait(); err != nil {
			return nil, err
		}
	}
}
