package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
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
		contentType := "application/json"
		if t.plain {
			contentType = plainText
		}
		w.Header().Set("Content-Type", contentType)
		t.out = route.Flushing(w)
		t.sent = time.Now()
		t.buffer = make([]byte, frameBytes)
		_, _ = t.out.Write(nil) // sends the header; if that fails, so does the next write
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

// wait pauses before the files are read again, and sends a heartbeat if one is due.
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
