package client

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
	"net/http"
	"slices"
	"strings"
	"syscall"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/client/allocdir"
)

// plainText is the type of every file, so that no browser runs what a task wrote.
const plainText = "text/plain; charset=utf-8"

// inView calls f with the allocation's directory, and gives its error a status.
func inView[T any](r allocRequest, name string, f func(*allocdir.View, string) (T, error)) (result T, err error) {
	view, err := r.alloc.dir.View()
	if err == nil {
		defer view.Close()
		result, err = f(view, name)
	}
	switch {
	case errors.Is(err, allocdir.ErrSecret):
		err = wire.Errorf(http.StatusForbidden, "Reading secret file prohibited: %.256q\nbecause: %v, with any token", name, err)
	case errors.Is(err, fs.ErrNotExist):
		err = wire.NotFound("%.256q: no such file or directory", name)
	case errors.Is(err, allocdir.ErrIrregular):
		err = wire.BadRequest("%.256q is %v", name, allocdir.ErrIrregular)
	case errors.Is(err, allocdir.ErrEscapes), errors.Is(err, allocdir.ErrTooMany), errors.Is(err, syscall.ENOTDIR):
		err = wire.BadRequest("%.256q: %v", name, err)
	}
	return result, err
}

func fileInfo(info fs.FileInfo) *api.AllocFileInfo {
	return &api.AllocFileInfo{Name: info.Name(), IsDir: info.IsDir(), Size: info.Size(), FileMode: info.Mode().String(), ModTime: info.ModTime()}
}

func list(r allocRequest) (any, error) {
	entries, err := inView(r, r.Query.Get("path"), (*allocdir.View).List)
	all := make([]*api.AllocFileInfo, len(entries))
	for i, entry := range entries {
		all[i] = fileInfo(entry)
	}
	slices.SortFunc(all, func(a, b *api.AllocFileInfo) int { return strings.Compare(a.Name, b.Name) })
	return all, err
}

func stat(r allocRequest) (any, error) {
	name := r.Query.Get("path")
	found, err := inView(r, name, (*allocdir.View).Stat)
	if err != nil {
		return nil, err
	}
	info := fileInfo(found)
	if info.IsDir {
		info.ContentType = "application/octet-stream"
	} else if f, err := inView(r, name, (*allocdir.View).Open); err == nil {
		defer f.Close()
		head, _ := io.ReadAll(io.LimitReader(f, 512))
		info.ContentType = http.DetectContentType(head)
	}
	return info, nil
}

// cat serves readat too. It sends the file as long as it was when it was opened.
func cat(r allocRequest) (any, error) {
	offset, badOffset := r.size("offset")
	limit, badLimit := r.size("limit")
	if err := cmp.Or(badOffset, badLimit); err != nil {
		return nil, err
	}
	f, err := inView(r, r.Query.Get("path"), (*allocdir.View).Open)
	if err != nil {
		return nil, err
	}
	return route.Stream(func(w http.ResponseWriter) error {
		defer f.Close()
		info, err := f.Stat()
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", plainText)
		part := io.NewSectionReader(f, offset, min(cmp.Or(limit, math.MaxInt64), max(info.Size()-offset, 0)))
		for err == nil {
			if err = r.recheck(); err == nil {
				_, err = io.CopyN(w, part, 1<<20)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}), nil
}

// size returns a parameter that counts bytes.
func (r allocRequest) size(name string) (int64, error) {
	n, err := r.Uint(name)
	return int64(min(n, math.MaxInt64/2)), err
}
