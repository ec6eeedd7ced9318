package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"muster/internal/acl"
)

// A level is how much a Consul rule grants. Each includes those before it.
type level int

const (
	none level = iota
	read
	list
	write
)

var levelWords = []string{"deny", "read", "list", "write"}

// A head is the resource and the names that a Consul rule is for.
type head struct {
	resource acl.Resource
	name     string
	prefix   bool
}

// A body is what a Consul rule grants. Only a service rule has intentions.
type body struct{ policy, intentions level }

func (h head) need(resource acl.Resource, l level) acl.Need {
	need := resource.To(acl.Access(levelWords[l])).On(h.name)
	if h.prefix {
		need.Scope = acl.Stem
	}
	return need
}

// highestHeld returns the highest level, up to l, that held has on h's names.
func (h head) highestHeld(held Set, resource acl.Resource, l level) level {
	for l > none && (l == list && resource != acl.Key || !held.Allows(h.need(resource, l))) {
		l--
	}
	return l
}

// consulRules returns rules that grant wants, and no more than held does. A rule of held that restricts part of a wanted prefix is kept.
func consulRules(held Set, wants []acl.Need) (rules []string) {
	wanted := wantedBodies(held, wants)
	written := map[head]body{}
	for _, h := range slices.SortedFunc(maps.Keys(wanted), func(a, b head) int { // wider ones first
		return cmp.Or(cmp.Compare(a.resource, b.resource), cmp.Compare(a.name, b.name), boolToInt(b.prefix)-boolToInt(a.prefix))
	}) {
		var inherited body
		for n := len(h.name); n >= 0; n-- {
			if b, ok := written[head{h.resource, h.name[:n], true}]; ok {
				inherited = b
				break
			}
		}
		b := body{policy: h.highestHeld(held, h.resource, max(wanted[h].policy, inherited.policy))}
		implied := min(b.policy, read)
		if h.resource == acl.Service {
			b.intentions = h.highestHeld(held, acl.Intention, max(wanted[h].intentions, inherited.intentions, implied))
		}
		if h.resource == acl.Mesh { // without a mesh rule, the operator rule decides
			operator := head{resource: acl.Operator}
			inherited.policy = operator.highestHeld(held, acl.Operator, wanted[operator].policy)
			b.policy = max(b.policy, h.highestHeld(held, acl.Mesh, inherited.policy))
		}
		if b != inherited {
			written[h] = b
			rules = append(rules, h.rule(b, implied))
		}
	}
	return rules
}

// wantedBodies returns what wants ask for, and an empty body for each place where held's rules change.
func wantedBodies(held Set, wants []acl.Need) map[head]body {
	wanted := map[head]body{{resource: acl.Mesh}: {}}
	for _, policy := range held.Policies {
		for _, rule := range policy.Rules {
			if !rule.Resource.IsNomad() && rule.Resource != acl.Intention {
				wanted[head{rule.Resource, rule.Name, rule.Match == acl.Prefix}] = body{}
			}
		}
	}
	for _, need := range wants {
		resource, access := need.Permission.Split()
		if resource.IsNomad() || need.Scope == acl.Somewhere {
			continue
		}
		h := head{resource, need.Name, need.Scope == acl.Tree || need.Scope == acl.Stem}
		asked := level(slices.Index(levelWords, string(access)))
		if parent := strings.TrimSuffix(need.Name, acl.SidecarSuffix); need.Sidecar && held.Allows(need.Permission.On(parent)) {
			h.name = parent
		}
		if resource == acl.Intention {
			h.resource = acl.Service
			wanted[h] = body{wanted[h].policy, max(wanted[h].intentions, asked)}
		} else {
			wanted[h] = body{max(wanted[h].policy, asked), wanted[h].intentions}
		}
	}
	return wanted
}

func (h head) rule(b body, implied level) string {
	keyword := string(h.resource)
	if !h.resource.Named() {
		return fmt.Sprintf("%s = %q", keyword, levelWords[b.policy])
	}
	if h.prefix {
		keyword += "_prefix"
	}
	var intentions string
	if h.resource == acl.Service && b.intentions != implied {
		intentions = fmt.Sprintf(", intentions = %q", levelWords[b.intentions])
	}
	return fmt.Sprintf("%s %s { policy = %q%s }", keyword, acl.Quote(h.name), levelWords[b.policy], intentions)
}
