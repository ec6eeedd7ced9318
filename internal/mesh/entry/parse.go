package entry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/lib/hcltree"
)

const maxWarnings = 16 // about one entry; they travel in headers

// Why Muster lacks a field.
const (
	noHTTP  = "Muster's mesh decides on connections, and does not look at HTTP requests"
	noPeers = "Muster has no peers, partitions, namespaces or sameness groups"
)

// scopes are the fields, folded, for which "default" asks for nothing.
const scopes = "namespace partition sourcens destinationns sourcepartition destinationpartition"

// lackedFields are Consul's other fields, folded, by the reason that Muster has none of them.
var lackedFields = map[string]string{
	noHTTP:  "permissions jwt http ratelimits maxrequestheaderskb",
	noPeers: scopes + " peer sourcepeer samenessgroup sourcesamenessgroup peering",
	"Muster's proxy is not Envoy, and has no such setting": `envoyextensions envoylistenerjson envoyclusterjson accesslogs validateclusters
		checks paths externalsni limits passivehealthcheck balanceoutboundconnections failoverpolicy prioritizebylocality ciphersuites`,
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
	decoder := hcltree.Decoder{Stored: func(path string, line int) { p.lines[path] = append(p.lines[path], line) }}
	if err := cmp.Or(hcltree.CheckRepeats(tree), decoder.Decode(tree, &head)); err != nil {
		return nil, nil, err
	}
	kind, err := ParseKind(head.Kind)
	p.require("Kind", head.Kind != "", "the entry has no Kind")
	if p.require("Kind", err == nil, "%v", err); p.fault != nil {
		return nil, nil, p.fault
	}
	e = newEntry(kind)
	decoder.Unknown = p.unknown
	if err := cmp.Or(decoder.Decode(tree, e.document()), p.fault); err != nil {
		return nil, nil, err
	}
	e.Kind = kind
	if e.check(p); p.fault != nil {
		return nil, nil, p.fault
	}
	return e, p.warnings, nil
}

func newEntry(kind Kind) *Entry {
	e := &Entry{Header: Header{Kind: kind}}
	switch kind {
	case ServiceDefaults:
		e.Service = new(ServiceSettings)
	case ProxyDefaults:
		e.Proxy = new(ProxySettings)
	case Mesh:
		e.Mesh = new(MeshSettings)
	case ServiceIntentions:
		e.Intentions = new(Intentions)
	}
	return e
}

func (e *Entry) check(p *parser) {
	err := catalog.ValidateMeta("entry", e.Meta)
	p.require("Meta", err == nil, "%v", err)
	switch e.Kind {
	case ServiceDefaults:
		err = checkServiceName("Name", e.Name)
		p.require("Name", err == nil, "%v", err)
		e.Service.check(p)
	case ProxyDefaults:
		e.Name = cmp.Or(e.Name, "global")
		p.oneOf("Name", &e.Name, "global")
		e.Proxy.check(p)
	case Mesh:
		e.Name = cmp.Or(e.Name, "mesh")
		p.oneOf("Name", &e.Name, "mesh")
		e.Mesh.check(p)
	case ServiceIntentions:
		err = ValidateName("Name", e.Name)
		p.require("Name", err == nil, "%v", err)
		warning := NameWarning(e.Name)
		p.idle("Name", warning != "", warning)
		e.Intentions.check(p, e.Name)
	}
}

func checkServiceName(what, name string) error {
	if name == Wildcard {
		return wire.BadRequest("%s must be one service's, and not a wildcard", what)
	}
	return ValidateName(what, name)
}

// A parser collects the first fault of an entry, and its warnings.
type parser struct {
	tree     *hcltree.Value
	lines    map[string][]int // of the values under each folded path
	item     int              // the line of the list item that is being checked, if any
	fault    error
	warnings []string
}

func (p *parser) fail(line int, format string, args ...any) {
	p.fault = cmp.Or(p.fault, hcltree.Errorf(line, format, args...))
}

// line returns where path is set or, failing that, where the block that lacks it starts.
func (p *parser) line(path string) int {
	v, line := p.tree, max(p.tree.Line, 1)
	for name := range strings.SplitSeq(hcltree.Fold(path), ".") {
		members, _ := v.Members()
		i := slices.IndexFunc(members, func(member hcltree.Field) bool { return hcltree.Fold(member.Name) == name })
		if i < 0 {
			break
		}
		v, line = members[i].Value, members[i].Line
	}
	return cmp.Or(p.item, line)
}

func (p *parser) require(path string, ok bool, format string, args ...any) {
	if !ok && p.fault == nil {
		p.fail(p.line(path), format, args...)
	}
}

func (p *parser) within(path string, value, most int) {
	p.require(path, 0 <= value && value <= most, "%s must be from 0 to %d", path, most)
}

// oneOf requires value to be empty or among choices, and gives it their letter case.
func (p *parser) oneOf(path string, value *string, choices ...string) {
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, *value) }); i >= 0 {
		*value = choices[i]
	} else {
		p.require(path, *value == "", "%s cannot be %.64q: use %s", path, *value, strings.Join(choices, " or "))
	}
}

// idle warns of a field that is set, is stored and does nothing.
func (p *parser) idle(path string, isSet bool, reason string) {
	if !isSet || len(p.warnings) == maxWarnings {
		return
	}
	if warning := fmt.Sprintf("%+.100q is stored and has no effect: %s", path, reason); !slices.Contains(p.warnings, warning) {
		p.warnings = append(p.warnings, warning)
	}
}

func (p *parser) unknown(_ string, member hcltree.Field, known []string) {
	if p.fault == nil {
		p.fault = RefuseKey(member, known)
	}
}

// RefuseKey says why Muster does not take a key that is not among known. It
// passes one that asks for nothing, because clients send every field that they know.
func RefuseKey(member hcltree.Field, known []string) error {
	name := hcltree.Fold(member.Name)
	if member.Value.IsZero() || name == "hash" || member.Value.Text == "default" && slices.Contains(strings.Fields(scopes), name) {
		return nil
	}
	for reason, names := range lackedFields {
		if slices.Contains(strings.Fields(names), name) {
			return hcltree.Errorf(member.Line, "%s is not supported: %s", member.Name, reason)
		}
	}
	if known == nil {
		return hcltree.Errorf(member.Line, "unknown key %.100q", member.Name)
	}
	return hcltree.Errorf(member.Line, "unknown key %.100q; the nearest known key is %q", member.Name, hcltree.Nearest(member.Name, known))
}
