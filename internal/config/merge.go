package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/lib/hcltree"
)

const (
	maxFileSize = 16 << 20
	maxFaults   = 20 // reported at once
)

// AdminFile is the name of the environment file that `muster cluster init` puts beside the configuration.
const AdminFile = "admin.env"

// An origin is where a value was written: a file and a line, or a flag.
type origin struct {
	source string
	line   int
}

func (o origin) prefix(text string) string {
	switch {
	case o.source == "":
		return text
	case o.line == 0:
		return o.source + ": " + text
	}
	return fmt.Sprintf("%s: line %d: %s", o.source, o.line, text)
}

// A Warning names a setting that has no effect, with its file and line.
type Warning string

func (w Warning) String() string { return string(w) }

// A builder merges sources into a document, and collects all that is wrong with them.
type builder struct {
	document
	target any // the document that takes the keys: this one, or Nomad's
	keys   keyTables
	// hasScheduler is set if the agent has the scheduler, whether or not its settings are read yet.
	hasScheduler bool
	// spelling has Nomad's keys for Consul's, so that one check serves both.
	spelling map[string]string
	origins  map[string][]origin // by key: one for each time it was set, or each item of a list
	paths    []string            // the files and directories that were named
	// schedulerBlocks are merged after Consul's keys are known.
	schedulerBlocks []schedulerBlock
	old             []oldKey
	warnings        []Warning
	faults          []error
}

// An oldKey is a renamed key, held back until it is known whether its successor is set.
type oldKey struct {
	key, source string
	value       *hcltree.Value
}

func newBuilder(dev bool) *builder {
	b := &builder{document: defaults(dev), keys: consulKeys, origins: map[string][]origin{}}
	b.target = &b.document
	return b
}

func (b *builder) spell(key string) string { return cmp.Or(b.spelling[key], key) }

func (b *builder) isSet(key string) bool { return len(b.origins[b.spell(key)]) > 0 }

// origin returns where key was last set.
func (b *builder) origin(key string) origin {
	if !b.isSet(key) {
		return origin{}
	}
	all := b.origins[b.spell(key)]
	return all[len(all)-1]
}

func (b *builder) fail(at origin, format string, args ...any) {
	text := at.prefix(fmt.Sprintf(format, args...))
	if len(b.faults) < maxFaults && !slices.ContainsFunc(b.faults, func(known error) bool { return known.Error() == text }) {
		b.faults = append(b.faults, errors.New(text))
	}
}

func (b *builder) warn(at origin, format string, args ...any) {
	b.warnings = append(b.warnings, Warning(at.prefix(fmt.Sprintf(format, args...))))
}

func (b *builder) report(source string, err error) {
	if fault, ok := errors.AsType[*hcltree.Error](err); ok {
		b.fail(origin{source, fault.Line}, "%s", fault.Cause)
	} else if err != nil {
		b.fail(origin{}, "%v", err)
	}
}

// mergePath merges a file, whatever its name, or the files of a directory in byte order.
func (b *builder) mergePath(path string, anyName bool) {
	b.paths = append(b.paths, path)
	if !isDir(path) {
		b.mergeFile(path)
		return
	}
	entries, err := os.ReadDir(path)
	b.report(path, err)
	for _, entry := range entries {
		file := filepath.Join(path, entry.Name())
		switch extension := filepath.Ext(file); {
		case isDir(file), entry.Name() == AdminFile:
		case anyName || extension == ".hcl" || extension == ".json":
			b.mergeFile(file)
		default:
			b.warn(origin{source: file}, "skipped: its name ends in neither .hcl nor .json")
		}
	}
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (b *builder) mergeFile(path string) {
	file, err := os.Open(path)
	if err != nil {
		b.report(path, err)
		return
	}
	defer file.Close()
	switch text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1)); {
	case err != nil:
		b.report(path, err)
	case len(text) > maxFileSize:
		b.fail(origin{source: path}, "the file is over the limit of %d bytes", maxFileSize)
	default:
		b.mergeText(path, text)
	}
}

func (b *builder) mergeText(source string, text []byte) {
	tree, err := hcltree.Parse(text)
	if err != nil {
		b.report(source, err)
		return
	}
	if b.target == &b.document {
		tree = b.takeSchedulerBlocks(source, tree)
	}
	b.merge(source, tree)
}

func (b *builder) merge(source string, tree *hcltree.Value) {
	b.report(source, hcltree.Decoder{
		// A null among checks would leave a service without the check that was meant.
		SkipsNull: func(path string) bool { return !strings.HasSuffix(path, "check") && !strings.HasSuffix(path, "checks") },
		Stored:    func(key string, line int) { b.origins[key] = append(b.origins[key], origin{source, line}) },
		Unknown: func(key string, member hcltree.Field, known []string) {
			b.notHonoured(source, key, member, known)
		},
	}.Decode(tree, b.target))
}

// mergeKey merges one value under a dotted key.
func (b *builder) mergeKey(source, key string, value *hcltree.Value) {
	for _, name := range slices.Backward(strings.Split(key, ".")) {
		value = block(name, value)
	}
	b.merge(source, value)
}

func block(name string, value *hcltree.Value) *hcltree.Value {
	return &hcltree.Value{Kind: hcltree.Object, Line: value.Line, Fields: []hcltree.Field{{Name: name, Line: value.Line, Value: value}}}
}

func (b *builder) notHonoured(source, key string, member hcltree.Field, known []string) {
	at := origin{source, member.Line}
	for old := range b.keys.renamed {
		if hcltree.Fold(old) == hcltree.Fold(key) {
			b.old = append(b.old, oldKey{old, source, member.Value})
			return
		}
	}
	if r := find(b.keys.ignored, key); r != nil {
		if !r.isHarmless(member.Value) {
			b.warn(at, "%s is ignored: %s", key, r.reason)
		}
	} else if r := find(b.keys.refused, key); r != nil {
		if !r.isHarmless(member.Value) {
			b.fail(at, "%s is not supported: %s", key, r.reason)
		}
	} else {
		within := strings.TrimSuffix(key, member.Name)
		b.fail(at, "unknown key %.100q; the nearest known key is %q", key, within+hcltree.Nearest(member.Name, append(known, b.keys.listedIn(within)...)))
	}
}

// mergeOldKeys applies the renamed keys. Lists add up under both names.
func (b *builder) mergeOldKeys() {
	current := map[string]origin{}
	for _, key := range b.keys.renamed {
		current[key] = b.origin(key)
	}
	for _, old := range b.old {
		if old.value.Kind == hcltree.Null || old.value.Kind == hcltree.String && old.value.Text == "" {
			continue
		}
		if old.key == "acl_datacenter" && !b.isSet("acl.enabled") {
			b.ACL.Enabled = true
		}
		if key := b.keys.renamed[old.key]; current[key] == (origin{}) || strings.HasSuffix(key, "retry_join") || key == "recursors" {
			b.mergeKey(old.source, key, old.value)
		} else {
			b.warn(origin{old.source, old.value.Line}, "%s is ignored: %s is set too", old.key, key)
		}
	}
}
