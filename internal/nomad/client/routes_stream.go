package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/wait"
	"muster/internal/nomad/client/allocdir"
)

const (
	frameBytes     = 64 << 10
	pollEvery      = 200 * time.Millisecond
	heartbeatEvery = time.Second
)

// A tail sends files to one reader, as they grow.
type tail struct {
	allocRequest
	follow, plain, fromEnd bool
	offset                 int64

	out    io.Writer
	sent   time.Time
	buffer []byte
}

func newTail(r allocRequest, follow bool) (*tail, error) {
	t := &tail{allocRequest: r, follow: follow, fromEnd: r.Query.Get("origin") == api.OriginEnd}
	var badFollow, badPlain, badOffset error
	if r.Query.Has("follow") {
		t.follow, badFollow = r.Bool("follow")
	}
	t.plain, badPlain = r.Bool("plain")
	t.offset, badOffset = r.size("offset")
	if origin := r.Query.Get("origin"); origin != "" && origin != api.OriginStart && !t.fromEnd {
		return nil, wire.BadRequest("origin must be start or end, not %.32q", origin)
	}
	return t, cmp.Or(badFollow, badPlain, badOffset)
}

// start returns where to begin in a text of that size.
func (t *tail) start(size int64) int64 {
	if t.fromEnd {
		return max(size-t.offset, 0)
	}
	return min(t.offset, size)
}

func (t *tail) stream(send func() error) route.Stream {
	return func(w http.ResponseWriter) error {
		w.Header().Set("Content-Type", "application/json")
		if t.plain {
			w.Header().Set("Content-Type", plainText)
		}
		t.out = route.Flushing(w)
		t.sent = time.Now()
		t.buffer = make([]byte, frameBytes)
		_, _ = t.out.Write(nil) // the header; send meets any failure again
		return send()
	}
}

func (t *tail) send(frame api.StreamFrame) error {
	if err := t.recheck(); err != nil {
		return err
	}
	t.sent = time.Now()
	if t.plain {
		_, err := t.out.Write(frame.Data)
		return err
	}
	return json.NewEncoder(t.out).Encode(frame)
}

// copy sends f from offset to its present end, and returns that end. A frame's Offset is where its data ends.
func (t *tail) copy(f *os.File, name string, offset int64) (int64, error) {
	info, err := f.Stat()
	if err == nil && info.Size() < offset {
		offset = 0
		err = t.send(api.StreamFrame{File: name, FileEvent: "file truncated"})
	}
	for err == nil && offset < info.Size() {
		n, _ := f.ReadAt(t.buffer, offset)
		if n == 0 {
			break
		}
		offset += int64(n)
		err = t.send(api.StreamFrame{File: name, Offset: offset, Data: t.buffer[:n]})
	}
	return offset, err
}

// wait lets the files grow.
func (t *tail) wait() error {
	if !wait.Sleep(t.Context(), pollEvery) || t.alloc.client.ctx.Err() != nil {
		return errors.New("the reader or the agent has gone")
	}
	if time.Since(t.sent) >= heartbeatEvery {
		return t.send(api.StreamFrame{})
	}
	return nil
}

func streamFile(r allocRequest) (any, error) {
	t, err := newTail(r, true)
	if err != nil {
		return nil, err
	}
	name := r.Query.Get("path")
	f, err := inView(r, name, (*allocdir.View).Open)
	if err != nil {
		return nil, err
	}
	return t.stream(func() error {
		defer f.Close()
		opened, err := f.Stat()
		if err != nil {
			return err
		}
		for offset := t.start(opened.Size()); ; {
			now, gone := inView(r, name, (*allocdir.View).Stat)
			if offset, err = t.copy(f, name, offset); err != nil || !t.follow {
				return err
			}
			if gone != nil || !os.SameFile(opened, now) {
				return t.send(api.StreamFrame{File: name, Offset: offset, FileEvent: "file deleted"})
			}
			if err := t.wait(); err != nil {
				return err
			}
		}
	}), nil
}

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
