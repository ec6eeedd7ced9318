package artifact

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"

	"muster/internal/nomad/jobspec"
)

const (
	maxLinkTarget = 4096
	maxDepth      = 128
	// maxWindow bounds the memory that xz and zstd may ask for. xz -9 needs half of it, and zstd --ultra -22 all.
	maxWindow = 128 << 20
	// A zip's whole index is taken into memory before its first file can be counted, so it has a limit in bytes.
	indexPerFile, indexSlack = 512, 256 << 10
)

// An unpacker writes beneath into. It never follows a link, whether it found it there or made it.
type unpacker struct {
	ctx      context.Context
	root     *os.Root
	into     string
	uid, gid int
	limits   Limits
	selection

	bytes int64
	files int
	dirs  int // that it has made, for which an archive need have no entries
}

func (u *unpacker) unpack(a jobspec.Artifact, file *io.SectionReader) (err error) {
	var content io.Reader = bufio.NewReader(file)
	switch a.Compression {
	case "gz":
		if content, err = gzip.NewReader(content); err != nil {
			return err
		}
	case "bz2":
		content = bzip2.NewReader(content)
	case "xz": // this library, unlike github.com/ulikunitz/xz, can limit the dictionary that a file asks for
		if content, err = xz.NewReader(content, maxWindow); err != nil {
			return err
		}
	case "zst":
		decoder, err := zstd.NewReader(content, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderMaxMemory(maxWindow))
		if err != nil {
			return err
		}
		defer decoder.Close()
		content = decoder
	}
	content = countingReader{u, content}
	switch a.Container {
	case "tar":
		return u.untar(tar.NewReader(content))
	case "zip":
		return u.unzip(file)
	}
	if u.oneFile {
		return u.put(u.into, 0o644, content)
	}
	return u.put(path.Join(u.into, a.Name), 0o644, content)
}

// A countingReader counts what is unpacked against the limit, and fails once the context has ended.
type countingReader struct {
	*unpacker
	from io.Reader
}

func (m countingReader) Read(p []byte) (int, error) {
	n, err := m.from.Read(p)
	m.bytes += int64(n)
	if m.bytes > int64(m.limits.Unpacked) {
		return 0, m.limits.tooLarge()
	} else if m.ctx.Err() != nil {
		return 0, m.ctx.Err()
	}
	return n, err
}

func (u *unpacker) untar(archive *tar.Reader) error {
	// The holes of a sparse file are in no stream but the entry's, so the files are counted by themselves too.
	files := &unpacker{ctx: u.ctx, limits: u.limits}
	for {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return u.finish()
		case err != nil:
		case header.Typeflag == tar.TypeXGlobalHeader:
		case header.Typeflag == tar.TypeLink:
			err = u.hardLink(relative(header.Name), relative(header.Linkname))
		case header.Typeflag == tar.TypeSymlink:
			err = u.entry(relative(header.Name), fs.ModeSymlink, strings.NewReader(header.Linkname))
		default:
			err = u.entry(relative(header.Name), header.FileInfo().Mode(), countingReader{files, archive})
		}
		if err != nil {
			return err
		}
	}
}

// relative starts an absolute name from the destination, as tar, unzip and Nomad do.
func relative(name string) string {
	if path.IsAbs(name) {
		return "." + name
	}
	return name
}

// A limitedReaderAt fails once a given number of bytes has been read from it.
type limitedReaderAt struct {
	from io.ReaderAt
	left int64
}

func (r *limitedReaderAt) ReadAt(p []byte, offset int64) (int, error) {
	r.left -= int64(len(p))
	if r.left < 0 {
		return 0, io.ErrUnexpectedEOF
	}
	return r.from.ReadAt(p, offset)
}

func (u *unpacker) unzip(file *io.SectionReader) error {
	index := &limitedReaderAt{file, indexSlack + int64(u.limits.Files)*indexPerFile}
	archive, err := zip.NewReader(index, file.Size())
	if index.left < 0 {
		return fmt.Errorf("its index is larger than that of %d files (client.artifact.decompression_file_count_limit)", u.limits.Files)
	} else if err != nil {
		return err
	}
	index.left = math.MaxInt64
	for _, member := range archive.File {
		content, err := member.Open()
		if err == nil {
			err = errors.Join(u.entry(relative(member.Name), member.Mode(), countingReader{u, content}), content.Close())
		}
		if err != nil {
			return err
		}
	}
	return u.finish()
}

func (l Limits) tooManyFiles() error {
	return fmt.Errorf("it holds more than %d files (client.artifact.decompression_file_count_limit)", l.Files)
}

func (l Limits) tooLarge() error {
	return fmt.Errorf("it unpacks to more than %d bytes (client.artifact.decompression_size_limit)", l.Unpacked)
}

// place counts an entry, and returns its path from the destination, or nothing if it is not wanted.
func (u *unpacker) place(name string, mode fs.FileMode) (string, error) {
	u.files++
	if u.files > u.limits.Files {
		return "", u.limits.tooManyFiles()
	}
	if err := u.ctx.Err(); err != nil {
		return "", err
	}
	if !filepath.IsLocal(name) || strings.Count(name, "/") > maxDepth {
		return "", fmt.Errorf("its entry %.200q lies outside the destination, or too deep in it", name)
	}
	return u.choose(name, mode)
}

func (u *unpacker) entry(name string, mode fs.FileMode, content io.Reader) error {
	placed, err := u.place(name, mode)
	at := path.Join(u.into, placed)
	switch {
	case err != nil, placed == "":
		return err
	case mode.IsDir():
		return u.makeDir(at)
	case mode.IsRegular():
		return u.put(at, mode, content)
	case mode&fs.ModeSymlink == 0:
		return fmt.Errorf("its entry %.200q is a device, a pipe or a socket", name)
	}
	target, err := io.ReadAll(io.LimitReader(content, maxLinkTarget))
	if err != nil {
		return err
	}
	// With every .. at its start, no other link can change where it leads.
	clean := path.Clean(string(target))
	if path.IsAbs(clean) || !filepath.IsLocal(path.Join(path.Dir(placed), clean)) {
		return fmt.Errorf("its link %.200q leads outside the destination", name)
	}
	return u.replace(at, func() error { return u.root.Symlink(clean, at) })
}

// addFile is entry for a regular file that is opened only if it is wanted.
func (u *unpacker) addFile(name string, mode fs.FileMode, open func() (io.ReadCloser, error)) error {
	placed, err := u.place(name, mode)
	if err != nil || placed == "" {
		return err
	}
	content, err := open()
	if err != nil {
		return err
	}
	defer content.Close()
	return u.put(path.Join(u.into, placed), mode, countingReader{u, content})
}

func (u *unpacker) hardLink(name, target string) error {
	placed, err := u.place(name, fs.ModeSymlink)
	if err != nil || placed == "" {
		return err
	}
	at := path.Join(u.into, placed)
	target, _, _ = u.below(target) // empty, and so refused, if it is not among what is wanted
	from := path.Join(u.into, target)
	if info, err := u.root.Lstat(from); !filepath.IsLocal(target) || err != nil || !info.Mode().IsRegular() || u.makeDir(path.Dir(from)) != nil {
		return fmt.Errorf("its link %.200q is not to a file in the destination", name)
	}
	return u.replace(at, func() error { return u.root.Link(from, at) })
}

// put writes a file, without setuid, setgid or others' right to write.
func (u *unpacker) put(at string, mode fs.FileMode, content io.Reader) error {
	if info, err := u.root.Lstat(at); err == nil && info.IsDir() && u.oneFile {
		return fmt.Errorf(`the destination %.200q is a directory, and mode "file" needs the name of a file`, at)
	}
	return u.replace(at, func() error {
		file, err := u.root.OpenFile(at, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Chmod(mode.Perm()&^0o022|0o400), file.Close())
	})
}

// replace removes whatever file or link is at a name, and has create make another.
func (u *unpacker) replace(at string, create func() error) error {
	if err := u.makeDir(path.Dir(at)); err != nil {
		return err
	}
	if err := u.root.Remove(at); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := create(); err != nil {
		return err
	}
	return u.root.Lchown(at, u.uid, u.gid)
}

// makeDir makes a directory and those above it, and fails if any of them is a link.
func (u *unpacker) makeDir(at string) error {
	if at == "." {
		return nil
	}
	if err := u.makeDir(path.Dir(at)); err != nil {
		return err
	}
	err := u.root.Mkdir(at, 0o755)
	if err == nil {
		u.dirs++
		if u.dirs > u.limits.Files {
			return u.limits.tooManyFiles()
		}
		return errors.Join(u.root.Chmod(at, 0o755), u.root.Lchown(at, u.uid, u.gid))
	}
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, err := u.root.Lstat(at); err != nil || !info.IsDir() {
		return fmt.Errorf("%.200q is in the way: it is a link or a file, not a directory", at)
	}
	return nil
}

// removeDir removes a directory at the top of the destination, with all that is in it.
func (u *unpacker) removeDir(name string) error {
	if err := u.makeDir(u.into); err != nil {
		return err
	}
	return u.root.RemoveAll(path.Join(u.into, name))
}
