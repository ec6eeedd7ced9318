package query

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"muster/internal/lib/lru"
)

// PrefixMatch is the one type of template.
const PrefixMatch = "name_prefix_match"

const (
	maxRegexpLength = 1024
	maxRegexps      = 1024 // kept compiled
)

// A Template makes a query answer for every name that starts with its own.
type Template struct {
	Type            string
	Regexp          string // applied to the name asked for, to fill ${match(N)}
	RemoveEmptyTags bool
}

func (q *Query) isTemplate() bool { return q.Template.Type != "" }

var (
	placeholder = regexp.MustCompile(`\$\{[^}]*\}?`)
	matchCall   = regexp.MustCompile(`^match\(\s*(\d{1,4})\s*\)$`)
	regexps     = lru.New[string, *regexp.Regexp](maxRegexps)
)

func compile(expression string) (*regexp.Regexp, error) {
	if compiled, ok := regexps.Get(expression); ok {
		return compiled, nil
	}
	if len(expression) > maxRegexpLength {
		return nil, fmt.Errorf("it is %d bytes long, limit %d", len(expression), maxRegexpLength)
	}
	compiled, err := regexp.Compile(expression)
	if err == nil {
		regexps.Put(expression, compiled, 1)
	}
	return compiled, err
}

// A renderer fills in a template's placeholders for one name. Text that it has filled in is not searched for placeholders again.
type renderer struct {
	prefix, suffix, full string
	matches              []string
	err                  error // the last placeholder that it did not know
}

func (r *renderer) value(written string) string {
	inner, closed := strings.CutSuffix(written[len("${"):], "}")
	inner = strings.TrimSpace(inner)
	switch {
	case !closed:
	case inner == "name.full":
		return r.full
	case inner == "name.prefix":
		return r.prefix
	case inner == "name.suffix":
		return r.suffix
	case inner == "agent.segment": // there are no network segments
		return ""
	case matchCall.MatchString(inner):
		if n, _ := strconv.Atoi(matchCall.FindStringSubmatch(inner)[1]); n < len(r.matches) {
			return r.matches[n]
		}
		return ""
	}
	r.err = fmt.Errorf("%.100q is none of ${name.full}, ${name.prefix}, ${name.suffix}, ${match(N)} and ${agent.segment}", written)
	return ""
}

func (r *renderer) text(text string) string { return placeholder.ReplaceAllStringFunc(text, r.value) }

func (r *renderer) list(texts []string) []string {
	filled := slices.Clone(texts)
	for i, text := range texts {
		filled[i] = r.text(text)
	}
	return filled
}

func (r *renderer) values(pairs map[string]string) map[string]string {
	if pairs == nil {
		return nil
	}
	filled := make(map[string]string, len(pairs))
	for key, text := range pairs {
		filled[key] = r.text(text)
	}
	return filled
}

// render returns the template q filled in for name, whose first cut bytes are q's name.
func (q *Query) render(name string, cut int) (*Query, error) {
	expression, err := compile(q.Template.Regexp)
	if err != nil {
		return nil, fmt.Errorf("bad Regexp: %w", err)
	}
	r := renderer{prefix: q.Name, suffix: name[cut:], full: name, matches: expression.FindStringSubmatch(name)}
	filled := *q
	s := &filled.Service
	s.Service = r.text(s.Service)
	s.Near = r.text(s.Near)
	s.Tags = r.list(s.Tags)
	s.IgnoreCheckIDs = r.list(s.IgnoreCheckIDs)
	s.NodeMeta = r.values(s.NodeMeta)
	s.ServiceMeta = r.values(s.ServiceMeta)
	s.Failover.Datacenters = r.list(s.Failover.Datacenters)
	if q.Template.RemoveEmptyTags {
		s.Tags = slices.DeleteFunc(s.Tags, func(tag string) bool { return tag == "" })
	}
	return &filled, r.err
}
