package jobspec

import (
	"cmp"
	"crypto"
	_ "crypto/md5" // for checksums, like the next three
	_ "crypto/sha1"
	_ "crypto/sha256"
	_ "crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// An Artifact is a parsed artifact block.
type Artifact struct {
	URL     *url.URL // it may hold a password or a signature: show only its Host and Path
	Headers map[string]string

	Hash crypto.Hash // 0 if there is no checksum
	Sum  []byte

	Compression string // gz, bz2 or none
	Container   string // tar, zip or none
	// Destination is a directory for a Container, and otherwise the file.
	Destination string
}

var hashes = map[string]crypto.Hash{"md5": crypto.MD5, "sha1": crypto.SHA1, "sha256": crypto.SHA256, "sha512": crypto.SHA512}

// archives are the endings of the names that are unpacked, longer ones first.
var archives = []struct{ name, container, compression string }{
	{"tar.gz", "tar", "gz"}, {"tgz", "tar", "gz"}, {"tar.bz2", "tar", "bz2"}, {"tbz2", "tar", "bz2"}, {"tar", "tar", ""},
	{"zip", "zip", ""}, {"gz", "", "gz"}, {"bz2", "", "bz2"},
}

// ReadArtifact parses a prepared block, and calls expand to fill in its run-time values. Its errors quote no URL.
func ReadArtifact(block *api.TaskArtifact, expand func(string) string) (a Artifact, err error) {
	a.URL, err = url.Parse(expand(*block.GetterSource))
	if err != nil || a.URL.Scheme != "http" && a.URL.Scheme != "https" || a.URL.Host == "" {
		return a, errors.New("Muster downloads only from http:// and https:// URLs, not with git, hg, s3 or gcs")
	}
	// The options that Muster acts on are taken out of the query. The rest stays as it was written, since it may be signed.
	options := map[string]string{"checksum": "", "archive": "", "filename": ""}
	var query []string
	add := func(name, value, written string) {
		if _, ours := options[name]; ours {
			options[name] = value
		} else if written != "" {
			query = append(query, written)
		}
	}
	for pair := range strings.SplitSeq(a.URL.RawQuery, "&") {
		name, value, _ := strings.Cut(pair, "=")
		value, _ = url.QueryUnescape(value)
		add(name, value, pair)
	}
	for _, name := range slices.Sorted(maps.Keys(block.GetterOptions)) {
		value := expand(block.GetterOptions[name])
		add(name, value, url.Values{name: {value}}.Encode())
	}
	a.URL.RawQuery = strings.Join(query, "&")
	a.Headers = map[string]string{}
	for name, value := range block.GetterHeaders {
		a.Headers[name] = expand(value)
	}
	name, err := a.readArchive(options["archive"])
	if err != nil {
		return a, err
	}
	if err := a.readChecksum(options["checksum"]); err != nil {
		return a, err
	}
	a.Destination = expand(*block.RelativeDest)
	name = cmp.Or(options["filename"], name)
	switch mode := *block.GetterMode; {
	case mode == "dir" && a.Container == "", mode == "file" && a.Container != "":
		return a, fmt.Errorf(`mode %q does not fit: an archive unpacks into a directory, and anything else is a file; use mode "any"`, mode)
	case mode == "any" && a.Container == "":
		if name != path.Base(name) || name == "." || name == ".." || name == "/" {
			return a, errors.New(`the URL gives the file no plain name: use mode "file" with a destination`)
		}
		a.Destination = path.Join(a.Destination, name)
	}
	return a, nil
}

// readArchive returns the name of the file without the ending that unpacking takes off.
func (a *Artifact) readArchive(asked string) (string, error) {
	name := path.Base(a.URL.Path)
	if asked == "false" {
		return name, nil
	}
	for _, kind := range archives {
		if stem, ends := strings.CutSuffix(name, "."+kind.name); asked == kind.name || asked == "" && ends {
			a.Container = kind.container
			a.Compression = kind.compression
			return stem, nil
		}
	}
	if asked != "" || slices.Contains([]string{".xz", ".txz", ".zst", ".tzst"}, path.Ext(name)) {
		return "", errors.New(`Muster unpacks only tar, zip, gz and bz2; options { archive = "false" } keeps the file as it is`)
	}
	return name, nil
}

func (a *Artifact) readChecksum(text string) (err error) {
	if text == "" {
		return nil
	}
	kind, digits, _ := strings.Cut(strings.TrimSpace(text), ":")
	a.Hash = hashes[strings.ToLower(kind)]
	a.Sum, err = hex.DecodeString(digits)
	if a.Hash == 0 || err != nil || len(a.Sum) != a.Hash.Size() {
		return errors.New("the checksum must be md5, sha1, sha256 or sha512, a colon and the whole digest in hexadecimal")
	}
	return nil
}

func (p checker) artifact(block *api.TaskArtifact) {
	p.oneOf("mode", *block.GetterMode, "any", "file", "dir")
	p.file("destination", *block.RelativeDest)
	if *block.GetterSource == "" {
		p.need(false, "source", "is missing")
		return
	}
	// Only the node can tell what is wrong with a value that it fills in.
	fixed := true
	_, err := ReadArtifact(block, func(text string) string {
		fixed = fixed && !strings.Contains(text, "${")
		return text
	})
	if err != nil && fixed {
		p.fail("%v", err)
	}
}
