package entry

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// A Kind is a type of entry, such as "service-defaults".
type Kind string

// A kindSpec is all that the package knows about one kind.
type kindSpec struct {
	name Kind
	// level is the feature level from which a cluster may hold entries of the kind.
	level store.Level
	// order is the kind's place in a message that lists the kinds.
	order int

	// initBody gives an entry the empty body that a document is decoded into.
	initBody func(*Entry)
	// document is the form in which clients write, read and filter the kind.
	document documentForm
	// normalize fills in the defaults of a decoded entry, and reports its errors and warnings to the parser.
	normalize func(*parser, *Entry)
	// beforePut, if set, adjusts a new entry to the stored state. It runs in Apply, so it must be deterministic.
	beforePut func(*store.Snapshot, *Entry)
	// status, if set, works out what a reader is told of how the entry fares.
	status func(*View, *Entry) *Status

	// readNeeds returns the needs of which any one lets a caller read the entry with that name. A refusal names the last.
	readNeeds func(name string) []acl.Need
	// writeNeed returns what it takes to write or delete the entry with that name.
	writeNeed func(name string) acl.Need
	// contentNeeds, if set, returns what else it takes to write an entry, because of what the entry says.
	contentNeeds func(*Entry) []acl.Need
}

// kinds holds the registered kinds. It does not change after init.
var kinds = map[Kind]kindSpec{}

// register adds a kind. Call it only from init.
func register(spec kindSpec) {
	kinds[spec.name] = spec
	store.Enum(spec.level, spec.name)
}

func kindsInOrder() []kindSpec {
	return slices.SortedFunc(maps.Values(kinds), func(a, b kindSpec) int {
		return cmp.Or(cmp.Compare(a.order, b.order), cmp.Compare(a.name, b.name))
	})
}

// unsupportedKinds lists Consul's other kinds under the reason that a refusal gives. A registered kind is never refused.
var unsupportedKinds = map[string][]Kind{
	noPeers:                               {"exported-services", "sameness-group"},
	"Muster does not limit request rates": {"control-plane-request-limit", "rate-limit"},
}

// ParseKind reads the name of a kind, in any letter case. It refuses a kind that is not registered.
func ParseKind(text string) (Kind, error) {
	kind := Kind(strings.ToLower(text))
	if _, known := kinds[kind]; known {
		return kind, nil
	}
	for reason, unsupported := range unsupportedKinds {
		if slices.Contains(unsupported, kind) {
			return "", wire.BadRequest("the kind %s is not supported: %s", kind, reason)
		}
	}
	var names []string
	for _, spec := range kindsInOrder() {
		names = append(names, string(spec.name))
	}
	last := len(names) - 1
	return "", wire.BadRequest("invalid config entry kind: %.64q is none of %s and %s", text, strings.Join(names[:last], ", "), names[last])
}

func (k Kind) topicName(name ...string) string {
	return store.Key(append([]string{"config", string(k)}, name...)...)
}

// Topic is touched by every change to an entry of the kind.
func (k Kind) Topic() store.Topic { return store.Exactly(k.topicName()) }

// TopicOf is touched by every change to an entry of the kind with that name, in any letter case.
func (k Kind) TopicOf(name string) store.Topic {
	return store.Exactly(k.topicName(strings.ToLower(name)))
}

// Get returns the entry of the kind with exactly that name, or nil.
func (k Kind) Get(s *store.Snapshot, name string) *Entry {
	return entries.Get(s, store.Key(string(k), name))
}

// All returns the entries of the kind, by name.
func (k Kind) All(s *store.Snapshot) []*Entry {
	return slices.Collect(entries.Scan(s, store.Key(string(k), "")))
}

// WriteNeed is what it takes to change or delete an entry of the kind.
func (k Kind) WriteNeed(name string) acl.Need { return kinds[k].writeNeed(name) }

// ReadNeeds returns the needs of which any one lets a caller read an entry of the kind. A refusal names the last.
func (k Kind) ReadNeeds(name string) []acl.Need { return kinds[k].readNeeds(name) }

// WriteNeeds returns all that it takes to write e.
func (e *Entry) WriteNeeds() []acl.Need {
	spec := kinds[e.Kind]
	needs := []acl.Need{spec.writeNeed(e.Name)}
	if spec.contentNeeds != nil {
		needs = append(needs, spec.contentNeeds(e)...)
	}
	return needs
}

// meshWideReadNeeds are the readNeeds of a kind that applies to the whole mesh.
// Every proxy reads such an entry, with its service's token.
func meshWideReadNeeds(string) []acl.Need {
	return []acl.Need{acl.ServiceRead.Over(acl.Somewhere, ""), acl.MeshRead.Need()}
}

// meshReadNeeds are the readNeeds of a kind that only operators read.
func meshReadNeeds(string) []acl.Need { return []acl.Need{acl.MeshRead.Need()} }

// serviceReadNeeds are the readNeeds of a kind whose entries are named for a service.
func serviceReadNeeds(name string) []acl.Need { return []acl.Need{acl.ServiceRead.On(name)} }

// meshWideWriteNeed is the writeNeed of a kind that applies to the whole mesh.
func meshWideWriteNeed(string) acl.Need { return acl.MeshWrite.Need() }
