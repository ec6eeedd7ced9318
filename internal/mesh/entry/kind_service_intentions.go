package entry

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/mesh/jwt"
	"muster/internal/mesh/match"
	"muster/internal/store"
)

// ServiceIntentions is the kind that holds the intentions whose destination is the entry's name.
const ServiceIntentions Kind = "service-intentions"

func init() {
	register(kindSpec{
		name:     ServiceIntentions,
		level:    store.Level1,
		order:    4,
		initBody: func(e *Entry) { e.Intentions = new(Intentions) },
		document: documentFunc[intentionsDocument](func(e *Entry) intentionsDocument { return intentionsDocument{&e.Header, e.Intentions} }),
		normalize: func(p *parser, e *Entry) {
			p.requireNoError("Name", ValidateName("Name", e.Name))
			warning := NameWarning(e.Name)
			p.warnNoEffect("Name", warning != "", warning)
			e.Intentions.normalize(p, e.Name)
		},
		beforePut:    keepLegacyIDs,
		readNeeds:    func(name string) []acl.Need { return []acl.Need{ReadNeed(name)} },
		writeNeed:    intentionWriteNeed,
		contentNeeds: func(e *Entry) []acl.Need { return DenyNeeds(e.Name, e.Sources()...) },
	})
}

type intentionsDocument struct {
	*Header
	*Intentions
}

// Intentions is the body of a service-intentions entry. Its sources are in order of falling precedence.
type Intentions struct {
	Sources []Source
	// JWT is what each request must meet, unless the permission that allows it has a requirement of its own.
	JWT *jwt.Requirement `json:",omitempty" cbor:",omitempty" level:"2"`
}

// looksAtRequests reports whether the intentions need a proxy that understands HTTP.
func (in *Intentions) looksAtRequests() bool {
	return in.JWT != nil || slices.ContainsFunc(in.Sources, func(s Source) bool { return len(s.Permissions) > 0 })
}

// Providers returns, in order, the jwt-provider entries that the intentions name.
func (in *Intentions) Providers() []string {
	names := in.JWT.Names()
	for _, source := range in.Sources {
		for _, permission := range source.Permissions {
			names = append(names, permission.JWT.Names()...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// checkRegexes bounds the regular expressions of valid sources together.
func checkRegexes(sources []Source) error {
	size := 0
	for _, source := range sources {
		for _, permission := range source.Permissions {
			m, err := permission.Compile()
			if err != nil {
				return err
			}
			if size += m.Size; size > match.MaxSize {
				return fmt.Errorf("the destination's regular expressions compile to over %d instructions together", match.MaxSize)
			}
		}
	}
	return nil
}

func (in *Intentions) normalize(p *parser, destination string) {
	p.require("sources", len(in.Sources) > 0, "Sources needs at least one source")
	p.require("sources", len(in.Sources) <= maxSources, "Sources has %d sources, limit %d", len(in.Sources), maxSources)
	p.requireNoError("JWT", in.JWT.Validate())
	p.require("JWT", in.JWT == nil || destination != Wildcard, "the destination * cannot have a JWT")
	seen := map[string]bool{}
	for i := 0; i < len(in.Sources) && p.err == nil; i++ {
		source := &in.Sources[i]
		line := p.lines["sources"][i]
		if err := source.Normalize(destination); err != nil {
			p.fail(line, "source %.200q: %v", source.Name, err)
		} else if seen[source.Name] {
			p.fail(line, "source %.200q is defined more than once", source.Name)
		}
		p.itemLine = line
		for _, permission := range source.Permissions {
			p.requireMatch(permission.Compile())
		}
		p.itemLine = 0
		seen[source.Name] = true
		warning := NameWarning(source.Name)
		p.warnNoEffect("Sources.Name", warning != "", warning)
	}
	sortSources(in.Sources)
}

// keepLegacyIDs lets an entry that was read and written back keep its intentions' IDs. It drops any other ID, which might be in use.
func keepLegacyIDs(s *store.Snapshot, e *Entry) {
	stored := map[string]Source{}
	for _, source := range e.Kind.Get(s, e.Name).Sources() {
		stored[source.Name] = source
	}
	for i := range e.Intentions.Sources {
		source := &e.Intentions.Sources[i]
		old := stored[source.Name]
		if old.LegacyID != source.LegacyID || old.LegacyID == "" {
			old = Source{}
		}
		source.LegacyID = old.LegacyID
		source.LegacyCreateTime = old.LegacyCreateTime
		source.LegacyUpdateTime = old.LegacyUpdateTime
	}
}

// ReadNeed is what it takes to read the intentions of a source or destination.
func ReadNeed(name string) acl.Need {
	if name == Wildcard {
		return acl.IntentionRead.Over(acl.Somewhere, "")
	}
	return acl.IntentionRead.On(name)
}

func intentionWriteNeed(destination string) acl.Need {
	if destination == Wildcard {
		return acl.IntentionWrite.Over(acl.Tree, "")
	}
	return acl.IntentionWrite.Over(acl.AnyCase, destination)
}

// DenyNeeds returns what it takes to write sources, besides WriteNeed. A deny applies to every
// letter case of its destination, so it takes the right to write the name in lower case.
func DenyNeeds(destination string, sources ...Source) []acl.Need {
	lower := strings.ToLower(destination)
	if lower == destination || !slices.ContainsFunc(sources, func(s Source) bool { return s.Action == Deny }) {
		return nil
	}
	return []acl.Need{intentionWriteNeed(lower)}
}
