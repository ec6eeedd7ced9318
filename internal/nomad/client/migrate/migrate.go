// Package migrate copies the ephemeral disk of an allocation that has ended to its replacement:
// alloc/data and each task's local directory.
//
// The copy is built in a directory beside the new allocation's, synced, and renamed. So the
// new allocation's directory is there only once it is whole. The old one is only read.
//
// Between nodes the data travels as a line of JSON, which is a preamble, and a tar
// archive whose last entry is named "end". Neither side trusts the names in it.
package migrate

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"muster/internal/nomad/client/allocdir"
)

// endName marks the end, which a tar reader cannot tell from a cut between two entries.
const endName = "end"

// A preamble precedes the archive, or says why none follows.
type preamble struct {
	Bytes  int64 // in all the regular files
	Absent bool
	Error  string
}

// ErrAbsent means that the old allocation's node does not have it, so that trying again is of no use.
var ErrAbsent = errors.New("its node no longer has it")

// Refuse answers in place of Send. The receiver gets cause as its error.
func Refuse(w io.Writer, cause error) error {
	return json.NewEncoder(w).Encode(preamble{Absent: errors.Is(cause, ErrAbsent), Error: fmt.Sprintf("%.512s", cause)})
}

// Send writes the disk of an allocation with those tasks.
func Send(w io.Writer, from allocdir.Dir, tasks []string) error {
	var total int64
	err := walk(from, tasks, func(_ *os.Root, h *tar.Header) error {
		total += h.Size
		return nil
	})
	if err != nil {
		return errors.Join(err, Refuse(w, err))
	}
	out := bufio.NewWriterSize(w, 64<<10)
	if err := json.NewEncoder(out).Encode(preamble{Bytes: total}); err != nil {
		return err
	}
	archive := tar.NewWriter(out)
	err = walk(from, tasks, func(root *os.Root, h *tar.Header) error {
		if err := archive.WriteHeader(h); err != nil || h.Size == 0 {
			return err
		}
		f, err := allocdir.OpenRegular(root, h.Name)
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.CopyN(archive, f, h.Size)
		return err
	})
	if err != nil {
		return err
	}
	// The end mark is all that the receiver reads of the rest, so the archive's own trailer is left out.
	if err := archive.WriteHeader(&tar.Header{Name: endName, Typeflag: tar.TypeReg}); err != nil {
		return err
	}
	return out.Flush()
}

// Receive makes the directory of an allocation with those tasks from what Send wrote. free is how many bytes the disk can take.
func Receive(r io.Reader, to allocdir.Dir, tasks []string, free uint64) error {
	in := bufio.NewReaderSize(r, 64<<10)
	line, err := in.ReadSlice('\n')
	if err != nil {
		return fmt.Errorf("its node did not answer: %w", err)
	}
	var announced preamble
	switch err := json.Unmarshal(line, &announced); {
	case err != nil:
		return fmt.Errorf("its node's answer: %w", err)
	case announced.Absent:
		return ErrAbsent
	case announced.Error != "":
		return fmt.Errorf("its node cannot send it: %.512s", announced.Error)
	case announced.Bytes < 0 || uint64(announced.Bytes) > free:
		return fmt.Errorf("it takes %s, and this node's disk has too little room", humanize.IBytes(uint64(max(announced.Bytes, 0))))
	}
	return build(to, tasks, func(b *builder) error {
		archive := tar.NewReader(in)
		for left := announced.Bytes; ; {
			h, err := archive.Next()
			switch {
			case err != nil:
				return fmt.Errorf("the transfer was cut short: %w", err)
			case h.Name == endName:
				return nil
			case h.Size > left:
				return errors.New("its node sent more than it announced")
			}
			left -= h.Size
			if err := b.add(h, func() error { return b.write(h, archive) }); err != nil {
				return err
			}
		}
	})
}

// Link is Send and Receive on one node. It makes hard links, and so needs neither time nor room for the files' content.
func Link(ctx context.Context, from, to allocdir.Dir, tasks []string) error {
	both, err := os.OpenRoot(filepath.Dir(string(to)))
	if err != nil {
		return err
	}
	defer both.Close()
	return build(to, tasks, func(b *builder) error {
		return walk(from, tasks, func(_ *os.Root, h *tar.Header) error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return b.add(h, func() error {
				return both.Link(filepath.Join(filepath.Base(string(from)), h.Name), filepath.Join(filepath.Base(incoming(to)), h.Name))
			})
		})
	})
}

// Arrived reports whether Receive or Link has made an allocation's directory. Ask before anything else can have made it.
func Arrived(to allocdir.Dir) bool {
	_, err := os.Lstat(string(to))
	return err == nil
}

// Discard removes what a transfer that was cut short has left.
func Discard(to allocdir.Dir) error { return allocdir.RemoveAll(incoming(to)) }

// Delete removes the disk of an allocation that has been copied. Its logs stay.
func Delete(from allocdir.Dir, tasks []string) (err error) {
	for _, name := range allocdir.EphemeralDisk(tasks) {
		err = errors.Join(err, allocdir.RemoveAll(from.Path(name)))
	}
	return err
}

func incoming(to allocdir.Dir) string { return string(to) + ".incoming" }
