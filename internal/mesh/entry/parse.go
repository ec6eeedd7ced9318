package entry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"muster/internal/consul/catalog"
	"muster/internal/lib/hcltree"
	"muster/internal/mesh/match"
)

const maxWarnings = 16 // about one entry; they travel in headers

const noPeers = "Muster has no peers, partitions, namespaces or sameness groups"

// scopes are the folded names of the fields for which the value "default" asks for nothing.
const scopes = "namespace partition sourcens destinationns sourcepartition destinationpartition"

// unsupportedFields lists the folded names of Consul's other fields under the reason that a refusal gives.
var unsupportedFields = map[string]string{
	"Muster does not limit request rates":                                              "ratelimits",
	"a gateway does not check tokens: give the service's intentions a JWT":             "jwt override default",
	"a gateway takes its certificates from the mesh's CA, or from certificate entries": "sds",
	"Muster's proxy does not order instances by locality":                              "failoverpolicy prioritizebylocality regions",
	noPeers: scopes + " peer sourcepeer samenessgroup sourcesamenessgroup peering",
	"Muster's proxy is not Envoy, and has no such setting": `envoyextensions envoylistenerjson envoyclusterjson validateclusters
		externalsni ciphersuites extauthz extproc cacertificateproviderinstance inlinebytes`,
}

// Parse reads an entry in JSON or HCL; see Decode.
func Parse(text []byte) (e *Entry, warnings []string, err error) {
	tree, err := hcltree.Parse(text)
	if err != nil {
		return nil, nil, err
	}
	return Decode(tree)
}

// Decode returns the valid entry that tree holds, with keys in CamelCase or
// snake_case, and a warning for each field that is stored without effect. Its errors are *hcltree.Error.
func Decode(tree *hcltree.Value) (e *Entry, warnings []string, err error) {
	p := &parser{tree: tree, lines: map[string][]int{}}
	var head struct{ Kind string }
	decoder := hcltree.Decoder{Nanoseconds: true, Stored: func(path string, line int) { p.lines[path] = append(p.lines[path], line) }}
	if err := hcltree.CheckRepeats(tree); err != nil {
		return nil, nil, err
	}
	if err := decoder.Decode(tree, &head); err != nil {
		return nil, nil, err
	}
	kind, err := ParseKind(head.Kind)
	p.require("Kind", head.Kind != "", "the entry has no Kind")
	p.requireNoError("Kind", err)
	if p.err != nil {
		return nil, nil, p.err
	}

	spec := kinds[kind]
	e = new(Entry)
	spec.initBody(e)
	decoder.Unknown = p.unknown
	if err := decoder.Decode(tree, spec.document.of(e)); err != nil {
		return nil, nil, err
	}
	if p.err != nil {
		return nil, nil, p.err
	}

	e.Kind = kind // in lower case, whatever the document says
	p.requireNoError("Meta", catalog.ValidateMeta("entry", e.Meta))
	spec.normalize(p, e)
	if p.err != nil {
		return nil, nil, p.err
	}
	return e, p.warnings, nil
}

// A parser collects the first error in an entry, and its warnings.
type parser struct {
	tree      *hcltree.Value
	lines     map[string][]int // of the values under each folded path
	itemLine  int              // the line of the list item that is being checked, if any
	err       error
	warnings  []string
	regexSize int // of the matches so far
}

func (p *parser) fail(line int, format string, args ...any) {
	p.err = cmp.Or(p.err, hcltree.Errorf(line, format, args...))
}

// line returns where path is set or, failing that, where the block that lacks it starts.
func (p *parser) line(path string) int {
	v := p.tree
	line := max(v.Line, 1)
	for name := range strings.SplitSeq(hcltree.Fold(path), ".") {
		members, _ := v.Members()
		i := slices.IndexFunc(members, func(member hcltree.Field) bool { return hcltree.Fold(member.Name) == name })
		if i < 0 {
			break
		}
		v, line = members[i].Value, members[i].Line
	}
	return cmp.Or(p.itemLine, line)
}

func (p *parser) require(path string, ok bool, format string, args ...any) {
	if !ok && p.err == nil {
		p.fail(p.line(path), format, args...)
	}
}

func (p *parser) requireNoError(path string, err error) { p.require(path, err == nil, "%v", err) }

// requireName requires the name of an entry, or of a part of one, that is not a service's.
func (p *parser) requireName(name string) {
	p.requireNoError("Name", validateServiceName("Name", name))
}

// requireService requires a name that a service in the mesh can have.
func (p *parser) requireService(path, name string) {
	p.require(path, name != "", "a service's Name must be set")
	p.require(path, catalog.IsMeshName(name), "%s", catalog.MeshNameWarning(name))
}

// requireMatch takes what match.HTTP.Compile returns.
func (p *parser) requireMatch(m *match.Matcher, err error) {
	if p.requireNoError("", err); err == nil {
		p.regexSize += m.Size
	}
	p.require("", p.regexSize <= match.MaxSize, "the entry's regular expressions compile to over %d instructions together", match.MaxSize)
}

// each checks the items of a list at the top of the entry, until one fails. An error then has the item's line.
func each[T any](p *parser, path string, items []T, check func(*T)) {
	p.require(path, len(items) <= maxItems, "%s has %d items, limit %d", path, len(items), maxItems)
	for i := 0; i < len(items) && p.err == nil; i++ {
		p.itemLine = p.lines[strings.ToLower(path)][i]
		check(&items[i])
	}
	p.itemLine = 0
}

func (p *parser) requireRange(path string, value, most int) {
	p.require(path, 0 <= value && value <= most, "%s must be from 0 to %d", path, most)
}

// requireOneOf requires value to be empty or among choices, and gives it their letter case.
func (p *parser) requireOneOf(path string, value *string, choices ...string) {
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, *value) }); i >= 0 {
		*value = choices[i]
	} else {
		p.require(path, *value == "", "%s cannot be %.64q: use %s", path, *value, strings.Join(choices, " or "))
	}
}

// warnNoEffect warns of a field that is set, is stored and does nothing.
func (p *parser) warnNoEffect(path string, isSet bool, reason string) {
	if !isSet || len(p.warnings) == maxWarnings {
		return
	}
	warning := fmt.Sprintf("%+.100q is stored and has no effect: %s", path, reason)
	if !slices.Contains(p.warnings, warning) {
		p.warnings = append(p.warnings, warning)
	}
}

func (p *parser) unknown(_ string, member hcltree.Field, known []string) {
	if p.err == nil {
		p.err = RefuseKey(member, known)
	}
}

// RefuseKey returns the error for a key that is not among known. It returns nil for a key
// whose value asks for nothing, because clients send every field that they know.
func RefuseKey(member hcltree.Field, known []string) error {
	name := hcltree.Fold(member.Name)
	if member.Value.IsZero() || name == "hash" || name == "lasttransitiontime" || member.Value.Text == "default" && slices.Contains(strings.Fields(scopes), name) {
		return nil
	}
	for reason, names := range unsupportedFields {
		if slices.Contains(strings.Fields(names), name) {
			return hcltree.Errorf(member.Line, "%s is not supported: %s", member.Name, reason)
		}
	}
	if known == nil {
		return hcltree.Errorf(member.Line, "unknown key %.100q", member.Name)
	}
	return hcltree.Errorf(member.Line, "unknown key %.100q; the nearest known key is %q", member.Name, hcltree.Nearest(member.Name, known))
}
