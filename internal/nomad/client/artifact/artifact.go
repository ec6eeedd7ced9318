// Package artifact downloads a task's files over HTTP, checks them and unpacks them.
package artifact

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"time"

	"muster/internal/lib/hcltree"
	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/jobspec"
)

const maxRedirects = 10

// Limits bound one artifact. They are Nomad's client.artifact block.
type Limits struct {
	Timeout  time.Duration    `key:"http_read_timeout"`
	Download hcltree.ByteSize `key:"http_max_size" json:"MaxSize"`
	Unpacked hcltree.ByteSize `key:"decompression_size_limit" json:"MaxUnpacked"`
	Files    int              `key:"decompression_file_count_limit" json:"MaxFiles"`
}

// orDefaults gives each zero field Nomad's default, except that Files is higher.
func (l Limits) orDefaults() Limits {
	return Limits{cmp.Or(l.Timeout, 30*time.Minute), cmp.Or(l.Download, 100<<30), cmp.Or(l.Unpacked, 100<<30), cmp.Or(l.Files, 100_000)}
}

// A Fetcher puts artifacts into one task's directory. They belong to that directory's owner.
type Fetcher struct {
	Limits
	Dir      allocdir.Task
	Insecure bool // take any certificate
}

// Fetch downloads a, and puts it in place only if its checksum is right. Its errors hold no password or query.
func (f Fetcher) Fetch(ctx context.Context, a jobspec.Artifact) error {
	f.Limits = f.orDefaults()
	err := f.fetch(ctx, a)
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err
	}
	if err != nil {
		return fmt.Errorf("failed to download artifact %q: %w", a.URL.Host+a.URL.Path, err)
	}
	return nil
}

func (f Fetcher) fetch(ctx context.Context, a jobspec.Artifact) error {
	root, name, err := f.Dir.Locate(a.Destination)
	if err != nil {
		return err
	}
	defer root.Close()
	// It is kept beside the tasks' directories, where none of them can swap it after the check.
	file, err := os.CreateTemp(string(f.Dir.Alloc), ".download-")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	size, err := f.download(ctx, a, file)
	if err != nil {
		return err
	}
	u := &unpacker{ctx: ctx, root: root, into: path.Clean(name), uid: f.Dir.UID, gid: f.Dir.GID, limits: f.Limits}
	return f.Dir.Explain(a.Destination, u.unpack(a, io.NewSectionReader(file, 0, size)))
}

func (f Fetcher) download(ctx context.Context, a jobspec.Artifact, to io.Writer) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, f.Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.URL.String(), nil)
	if err != nil {
		return 0, err
	}
	for name, value := range a.Headers {
		request.Header.Set(name, value)
	}
	client := http.Client{CheckRedirect: checkRedirect, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, DisableCompression: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: f.Insecure},
	}}
	reply, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("the server answered %d", reply.StatusCode)
	}
	check := func() error { return nil }
	if a.Hash != 0 {
		digest := a.Hash.New()
		to = io.MultiWriter(to, digest)
		check = func() error {
			if sum := digest.Sum(nil); !bytes.Equal(sum, a.Sum) {
				return fmt.Errorf("its %v checksum is %x, not %x", a.Hash, sum, a.Sum)
			}
			return nil
		}
	}
	size, err := io.Copy(to, io.LimitReader(reply.Body, int64(f.Download)+1))
	if size > int64(f.Download) {
		err = fmt.Errorf("it is larger than %d bytes (client.artifact.http_max_size)", f.Download)
	}
	return size, cmp.Or(err, check())
}

// checkRedirect sends the job's headers, which may be credentials, only to the server that the job named.
func checkRedirect(next *http.Request, via []*http.Request) error {
	first := via[0].URL
	switch {
	case len(via) > maxRedirects:
		return fmt.Errorf("it was redirected more than %d times", maxRedirects)
	case first.Scheme == "https" && next.URL.Scheme != "https":
		return errors.New("it was redirected from https to plain http")
	case next.URL.Host != first.Host:
		clear(next.Header)
	}
	return nil
}
