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
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/pattern"
	"muster/internal/store"
)

// An Artifact is a parsed artifact block.
type Artifact struct {
	Getter  Getter
	URL     *url.URL // it may hold a password or a signature: show only its Host and Path
	Headers map[string]string
	Git     GitSource    // for GetterGit
	Object  ObjectSource // for GetterS3 and GetterGCS

	Hash crypto.Hash // 0 if there is no checksum
	Sum  []byte

	Compression string // gz, bz2, xz, zst or none
	Container   string // tar, zip or none
	// Subdir is the part of an archive, a repository or a bucket's folder that is wanted. It may be a pattern.
	Subdir string

	Mode        string // ArtifactAny, ArtifactFile or ArtifactDir
	Destination string // the file under ArtifactFile, and otherwise a directory
	Name        string // what a single file is called in that directory

	ignored []string // the settings that mean nothing for this source
	kept    string   // the archive option, if that is a boolean, which keeps the file as it is
}

// The modes of an artifact.
const (
	ArtifactAny  = "any"
	ArtifactFile = "file"
	ArtifactDir  = "dir"
)

var hashes = map[string]crypto.Hash{"md5": crypto.MD5, "sha1": crypto.SHA1, "sha256": crypto.SHA256, "sha512": crypto.SHA512}

type archiveKind struct{ name, container, compression string }

// archives are the endings of the names that are unpacked, longer ones first.
var archives = []archiveKind{
	{"tar.gz", "tar", "gz"}, {"tgz", "tar", "gz"}, {"tar.bz2", "tar", "bz2"}, {"tbz2", "tar", "bz2"},
	{"tar.xz", "tar", "xz"}, {"txz", "tar", "xz"}, {"tar.zst", "tar", "zst"}, {"tzst", "tar", "zst"}, {"tar", "tar", ""},
	{"zip", "zip", ""}, {"gz", "", "gz"}, {"bz2", "", "bz2"}, {"xz", "", "xz"}, {"zst", "", "zst"},
}

// ReadArtifact parses a prepared block, and calls expand to fill in its run-time values. Its errors quote no URL.
// With an error it returns as much as it had read.
func ReadArtifact(block *api.TaskArtifact, expand func(string) string) (a Artifact, err error) {
	a.Mode = value(block.GetterMode)
	a.Destination = expand(value(block.RelativeDest))
	if err := a.readSource(expand(value(block.GetterSource))); err != nil {
		return a, err
	}
	options := readOptions(a.URL.RawQuery, block.GetterOptions, expand)
	checksum := options.take("checksum")
	if a.Getter == GetterGit {
		err = a.readGit(&options)
	} else {
		err = a.readDownload(&options)
	}
	if err != nil {
		return a, err
	}
	if a.Getter == GetterHTTP {
		a.URL.RawQuery = options.query()
		a.Headers = map[string]string{}
		for name, value := range block.GetterHeaders {
			a.Headers[name] = expand(value)
		}
	} else {
		a.URL.RawQuery = ""
		a.URL.ForceQuery = false
		for _, option := range options {
			a.ignored = append(a.ignored, fmt.Sprintf("the option %.40q", option.name))
		}
		if len(block.GetterHeaders) > 0 {
			a.ignored = append(a.ignored, "headers")
		}
	}
	if checksum != "" && (a.Getter == GetterGit && a.Mode != ArtifactFile || a.IsFolder()) {
		return a, errors.New("a checksum is of one file, not of a repository or a folder")
	}
	return a, a.readChecksum(checksum)
}

// IsFolder reports whether the artifact can only be all the objects under a prefix of a bucket.
func (a Artifact) IsFolder() bool {
	if a.Getter != GetterS3 && a.Getter != GetterGCS || a.Container != "" {
		return false
	}
	return a.Mode == ArtifactDir || a.Subdir != "" || a.Object.Key == "" || strings.HasSuffix(a.Object.Key, "/")
}

// readDownload reads the options of every source but a repository.
func (a *Artifact) readDownload(options *artifactOptions) error {
	name, err := a.readArchive(options.take("archive"))
	if err != nil {
		return err
	}
	filename := options.take("filename")
	a.Name = cmp.Or(filename, name)
	switch a.Getter {
	case GetterS3:
		err = a.readS3(options)
	case GetterGCS:
		err = a.readGCS()
	}
	if filename != "" && (a.Container != "" || a.IsFolder() || a.Mode == ArtifactFile) {
		a.ignored = append(a.ignored, `the option "filename", which names a single file under mode "any"`)
	}
	switch {
	case err != nil, a.Container != "":
		return err
	case a.IsFolder() && a.Compression != "":
		return errors.New("a compressed file is not a folder: use mode \"any\" or \"file\", and no //")
	case a.IsFolder() && a.Mode == ArtifactFile && a.Subdir == "":
		return errors.New(`mode "file" does not fit a folder of a bucket`)
	case a.IsFolder():
		return nil
	case a.Mode == ArtifactDir:
		return errors.New(`mode "dir" needs an archive, a repository or a folder of a bucket; use mode "any"`)
	case a.Subdir != "":
		return errors.New("a // in the source needs an archive that is unpacked")
	case a.Mode == ArtifactAny && (a.Name != path.Base(a.Name) || a.Name == "." || a.Name == ".." || a.Name == "/"):
		return errors.New(`the URL gives the file no plain name: use mode "file" with a destination`)
	}
	return nil
}

// An artifactOption comes from the source's query or from the options block.
type artifactOption struct {
	name, value string
	written     string // as it goes in a query. That of a source is kept as it was, since it may be signed.
}

type artifactOptions []artifactOption

func readOptions(query string, block map[string]string, expand func(string) string) (options artifactOptions) {
	for pair := range strings.SplitSeq(query, "&") {
		if pair == "" {
			continue
		}
		name, value, _ := strings.Cut(pair, "=")
		if unescaped, err := url.QueryUnescape(value); err == nil {
			value = unescaped
		}
		options = append(options, artifactOption{name, value, pair})
	}
	for _, name := range slices.Sorted(maps.Keys(block)) {
		value := expand(block[name])
		options = append(options, artifactOption{name, value, url.Values{name: {value}}.Encode()})
	}
	return options
}

// take removes an option, and returns its last value.
func (o *artifactOptions) take(name string) (value string) {
	for _, option := range *o {
		if option.name == name {
			value = option.value
		}
	}
	*o = slices.DeleteFunc(*o, func(option artifactOption) bool { return option.name == name })
	return value
}

// takeBase64 is take for a value without spaces, in which a query has turned each + into one.
func (o *artifactOptions) takeBase64(name string) string {
	return strings.ReplaceAll(strings.Trim(o.take(name), "\r\n"), " ", "+")
}

func (o *artifactOptions) query() string {
	var pairs []string
	for _, option := range *o {
		pairs = append(pairs, option.written)
	}
	return strings.Join(pairs, "&")
}

// readArchive returns the name of the file without the ending that unpacking takes off.
func (a *Artifact) readArchive(asked string) (string, error) {
	name := path.Base(a.URL.Path)
	if _, err := strconv.ParseBool(asked); err == nil { // Nomad unpacks nothing under "true" either
		a.kept = asked
		return name, nil
	}
	for _, kind := range archives {
		if stem, ends := strings.CutSuffix(name, "."+kind.name); asked == kind.name || asked == "" && ends {
			a.Container = kind.container
			a.Compression = kind.compression
			return stem, nil
		}
	}
	if asked != "" {
		return "", errors.New(`Muster unpacks only tar, zip, gz, bz2, xz and zst; options { archive = "false" } keeps the file as it is`)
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
	p.oneOf("mode", *block.GetterMode, ArtifactAny, ArtifactFile, ArtifactDir)
	p.file("destination", *block.RelativeDest)
	if *block.GetterSource == "" {
		p.need(false, "source", "is missing")
		return
	}
	a, fixed, err := readUnplacedArtifact(block)
	// Only the node can tell what is wrong with a value that it fills in.
	if err != nil && (fixed || errors.Is(err, errAWSProfile) || errors.Is(err, errGetter)) {
		p.fail("%v", err)
	}
	if unpack, _ := strconv.ParseBool(a.kept); unpack && a.kept != "1" { // a run-time value has become 1
		p.warn(`the option archive = %q unpacks nothing, as in Nomad: leave it out, or name a format such as "tar.gz"`, a.kept)
	}
	for _, setting := range a.ignored {
		p.warn("a source in %s ignores %s", a.Getter, setting)
	}
}

var runTimeValue = pattern.New(`\$\{[^}]*\}?`)

// readUnplacedArtifact reads a block with a digit for each run-time value, which fits a name, a port and a number.
// A source that begins with one is taken for HTTP. It reports whether there was none.
func readUnplacedArtifact(block *api.TaskArtifact) (a Artifact, fixed bool, err error) {
	fixed = true
	a, err = ReadArtifact(block, func(text string) string {
		fixed = fixed && !strings.Contains(text, "${")
		if text == value(block.GetterSource) && strings.HasPrefix(text, "${") {
			text = "https://" + text
		}
		return runTimeValue().ReplaceAllString(text, "1")
	})
	return a, fixed, err
}

// A node of feature level 1 downloads only over HTTP, and refuses or misreads these forms.
func init() {
	for _, feature := range []struct {
		name string
		used func(Artifact) bool
	}{
		{"an artifact from git, S3 or GCS", func(a Artifact) bool { return a.Getter != "" && a.Getter != GetterHTTP }},
		{"an artifact in xz or zstd", func(a Artifact) bool { return a.Compression == "xz" || a.Compression == "zst" }},
		{"an artifact's archive option as a boolean other than false", func(a Artifact) bool { return a.kept != "" && a.kept != "false" && a.kept != "1" }},
		{"a part of an archive as an artifact", func(a Artifact) bool { return a.Container != "" && (a.Subdir != "" || a.Mode == ArtifactFile) }},
	} {
		store.NewFeature(store.Level2, feature.name, func(block api.TaskArtifact) bool {
			a, _, _ := readUnplacedArtifact(&block)
			return feature.used(a)
		})
	}
	store.NewFeature(store.Level2, "an artifact's source with http::", func(block api.TaskArtifact) bool {
		source := value(block.GetterSource)
		return strings.HasPrefix(source, "http::") || strings.HasPrefix(source, "https::")
	})
}
