// Package imagearchive rewrites the archives that `podman save` and `docker save` write, so that loading one gives no image a name.
package imagearchive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/klauspost/compress/gzip"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"muster/internal/lib/pattern"
)

// The files that name an archive's images: in Docker's format, in its oldest one, and in OCI's.
const (
	dockerList = "manifest.json"
	oldList    = "repositories"
	ociList    = oci.ImageIndexFile
)

// maxList bounds each of those files.
const maxList = 1 << 20

var gzipMagic = []byte{0x1f, 0x8b}

// A dockerImage is an item of dockerList.
type dockerImage struct {
	Config   string
	RepoTags []string `json:",omitempty"`
	Layers   []string
}

// CopyUnnamed copies a tar archive, which may be gzipped, so that it lists one image and no name.
// That is the image with the given name or, if that is empty, the only one.
func CopyUnnamed(to io.Writer, from io.Reader, name string) error {
	buffered := bufio.NewReader(from)
	from = buffered
	if magic, _ := buffered.Peek(len(gzipMagic)); bytes.Equal(magic, gzipMagic) {
		var err error
		if from, err = gzip.NewReader(buffered); err != nil {
			return err
		}
	}
	out := tar.NewWriter(to)
	lists, err := copyAllButLists(out, tar.NewReader(from))
	if err != nil {
		return err
	}
	// The list of the other format is written too, without any image.
	images, index := []dockerImage{}, oci.Index{}
	if lists[dockerList] != nil {
		images, err = pickDockerImage(lists[dockerList], name)
	} else {
		index, err = pickOCIImage(lists[ociList], name)
	}
	if err != nil {
		return err
	}
	return errors.Join(writeJSON(out, dockerList, images), writeJSON(out, ociList, index), out.Close())
}

// copyAllButLists returns the content of the lists, by name.
func copyAllButLists(out *tar.Writer, in *tar.Reader) (map[string][]byte, error) {
	lists := map[string][]byte{}
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return lists, nil
		} else if err != nil {
			return nil, errors.New("it is not a tar archive, plain or gzipped")
		}
		if name := path.Clean("/" + header.Name)[1:]; name == dockerList || name == ociList || name == oldList {
			if header.Size > maxList {
				return nil, fmt.Errorf("its %s has more than %d bytes", name, maxList)
			}
			if lists[name], err = io.ReadAll(in); err != nil {
				return nil, err
			}
			continue
		}
		// The engine unpacks the archive as root, so only the kinds of entry that an image needs pass.
		if header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeDir && !isSharedLayer(header) || strings.Contains("/"+header.Name+"/", "/../") {
			return nil, fmt.Errorf("it holds %.200q, which is no part of an image", header.Name)
		}
		plain := &tar.Header{Typeflag: header.Typeflag, Name: header.Name, Linkname: header.Linkname, Size: header.Size, Mode: 0o755}
		if err := out.WriteHeader(plain); err != nil {
			return nil, err
		}
		if _, err := io.CopyN(out, in, header.Size); err != nil {
			return nil, err
		}
	}
}

// sharedLayer matches the path and target of the only links that an archive needs: those to a layer that it holds already.
var sharedLayer = pattern.New(`^(\./)?[0-9a-f]+/layer\.tar \.\./([0-9a-f]+/layer\.tar|[0-9a-f]+\.tar|blobs/sha256/[0-9a-f]+)$`)

func isSharedLayer(h *tar.Header) bool {
	return h.Typeflag == tar.TypeSymlink && sharedLayer.MatchString(h.Name+" "+h.Linkname)
}

func pickDockerImage(list []byte, name string) ([]dockerImage, error) {
	var images []dockerImage
	if json.Unmarshal(list, &images) != nil {
		return nil, fmt.Errorf("its %s is not a list of images", dockerList)
	}
	image, err := pick(images, name, func(image dockerImage) []string { return image.RepoTags })
	image.RepoTags = nil
	return []dockerImage{image}, err
}

func pickOCIImage(list []byte, name string) (oci.Index, error) {
	var index oci.Index
	if json.Unmarshal(list, &index) != nil {
		return index, fmt.Errorf("it has neither a %s nor an %s that lists its images", dockerList, ociList)
	}
	image, err := pick(index.Manifests, name, func(image oci.Descriptor) []string { return []string{image.Annotations[oci.AnnotationRefName]} })
	unnamed := oci.Descriptor{MediaType: image.MediaType, Digest: image.Digest, Size: image.Size}
	return oci.Index{Versioned: index.Versioned, Manifests: []oci.Descriptor{unnamed}}, err
}

func pick[I any](images []I, name string, namesOf func(I) []string) (found I, _ error) {
	if name == "" && len(images) != 1 {
		return found, fmt.Errorf("it holds %d images: name one after the path, as in app.tar:app:1", len(images))
	}
	matches := func(other string) bool { return normalize(other) == normalize(name) }
	for _, image := range images {
		if name == "" || slices.ContainsFunc(namesOf(image), matches) {
			return image, nil
		}
	}
	return found, fmt.Errorf("it does not hold the image %s", name)
}

// normalize spells a name in full. Podman saves an image that was built on its machine under localhost.
func normalize(name string) string {
	if parsed, err := reference.ParseDockerRef(strings.TrimPrefix(name, "localhost/")); err == nil {
		return parsed.String()
	}
	return name
}

func writeJSON(out *tar.Writer, name string, content any) error {
	text, err := json.Marshal(content)
	if err != nil {
		return err
	}
	if err := out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}); err != nil {
		return err
	}
	_, err = out.Write(text)
	return err
}
