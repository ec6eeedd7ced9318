// Package match tests HTTP requests against the conditions of routes and intentions.
package match

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// maxConditions bounds each list of an HTTP.
const maxConditions = 64

// HTTP holds conditions, all of which a request must meet.
type HTTP struct {
	PathExact       string   `json:",omitempty"`
	PathPrefix      string   `json:",omitempty"`
	PathRegex       string   `json:",omitempty"`
	CaseInsensitive bool     `json:",omitempty"` // of the path
	Header          []Field  `json:",omitempty"`
	QueryParam      []Field  `json:",omitempty"`
	Methods         []string `json:",omitempty"`
}

// A Field is a condition on a header or a query parameter.
type Field struct {
	Name       string
	Present    bool   `json:",omitempty"`
	Exact      string `json:",omitempty"`
	Prefix     string `json:",omitempty"`
	Suffix     string `json:",omitempty"`
	Contains   string `json:",omitempty"`
	Regex      string `json:",omitempty"`
	Invert     bool   `json:",omitempty"`
	IgnoreCase bool   `json:",omitempty"`
}

// A Request is what conditions look at.
type Request struct {
	Method, Host string
	Path         string // in canonical form
	RawQuery     string
	Header       http.Header
}

// A Mode says which way to lean where services read a request differently.
type Mode uint8

// The modes.
const (
	// Plain is for routes. The values of a repeated header are joined with commas.
	Plain Mode = iota
	// Narrow is for an allow. A condition must hold for each value of a repeated header too.
	Narrow
	// Wide is for a deny. A condition need only hold for one value, or with the path in another letter case.
	Wide
)

// A Matcher is a compiled HTTP.
type Matcher struct {
	mode           Mode
	path           func(string) bool // nil for any
	methods        []string
	headers, query []fieldTest
	// Size is that of its regular expressions, in instructions.
	Size int
}

type fieldTest struct {
	name   string
	holds  func(string) bool
	invert bool
}

var methods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"}

// Compile checks the conditions. With a nil h, every request matches.
func (h *HTTP) Compile(mode Mode) (*Matcher, error) {
	m := &Matcher{mode: mode}
	if h == nil {
		return m, nil
	}
	if max(len(h.Header), len(h.QueryParam), len(h.Methods)) > maxConditions {
		return nil, fmt.Errorf("a match may have %d conditions on headers, and as many on the query and on methods", maxConditions)
	}
	for _, method := range h.Methods {
		if !slices.Contains(methods, strings.ToUpper(method)) {
			return nil, fmt.Errorf("the method %.32q is none of %s", method, strings.Join(methods, ", "))
		}
		m.methods = append(m.methods, strings.ToUpper(method))
	}
	for _, f := range h.Header {
		name := strings.ToLower(f.Name)
		if !httpguts.ValidHeaderFieldName(name) && name != ":authority" && name != ":method" {
			return nil, fmt.Errorf("%.64q is not a header's name", f.Name)
		}
		f.IgnoreCase = f.IgnoreCase || isHost(name) || name == ":method"
		holds, err := m.compileField(f)
		if err != nil {
			return nil, fmt.Errorf("header %q: %w", f.Name, err)
		}
		m.headers = append(m.headers, fieldTest{http.CanonicalHeaderKey(name), holds, f.Invert})
	}
	for _, f := range h.QueryParam {
		holds, err := m.compileField(f)
		if err != nil {
			return nil, fmt.Errorf("query parameter %.64q: %w", f.Name, err)
		}
		m.query = append(m.query, fieldTest{f.Name, holds, f.Invert})
	}
	return m, m.compilePath(h)
}

func countSet(values ...string) (n int) {
	for _, value := range values {
		if value != "" {
			n++
		}
	}
	return n
}

func (m *Matcher) compilePath(h *HTTP) (err error) {
	literal := h.PathExact + h.PathPrefix
	switch {
	case countSet(h.PathExact, h.PathPrefix, h.PathRegex) > 1:
		return errors.New("a match may have only one of PathExact, PathPrefix and PathRegex")
	case literal != "" && literal[0] != '/':
		return fmt.Errorf("the path %.100q does not start with a slash", literal)
	case literal+h.PathRegex == "":
		return nil
	}
	test := Field{Exact: Canonical(h.PathExact), Prefix: Canonical(h.PathPrefix), Regex: h.PathRegex, IgnoreCase: h.CaseInsensitive || m.mode == Wide}
	holds, err := m.compileText(test)
	m.path = holds
	if m.mode == Wide {
		m.path = func(path string) bool { return holds(path) || holds(trimEnd(path)) || holds(trimEnd(path)+"/") }
	}
	return err
}

func (m *Matcher) compileField(f Field) (func(string) bool, error) {
	tests := countSet(f.Exact, f.Prefix, f.Suffix, f.Contains, f.Regex)
	switch {
	case f.Name == "":
		return nil, errors.New("it has no Name")
	case f.Present && tests == 0:
		return func(string) bool { return true }, nil
	case f.Present || tests != 1:
		return nil, errors.New("it needs exactly one of Present, Exact, Prefix, Suffix, Contains and Regex")
	}
	return m.compileText(f)
}

func (m *Matcher) compileText(f Field) (func(string) bool, error) {
	if f.Regex != "" {
		re, size, err := compileRegex(f.Regex, f.IgnoreCase)
		m.Size += size
		return re.MatchString, err
	}
	want := f.Exact + f.Prefix + f.Suffix + f.Contains
	compare := func(value, want string) bool { return value == want }
	switch {
	case f.Prefix != "":
		compare = strings.HasPrefix
	case f.Suffix != "":
		compare = strings.HasSuffix
	case f.Contains != "":
		compare = strings.Contains
	}
	if f.IgnoreCase {
		want = strings.ToLower(want)
		return func(value string) bool { return compare(strings.ToLower(value), want) }, nil
	}
	return func(value string) bool { return compare(value, want) }, nil
}

// Matches reports whether r meets all the conditions.
func (m *Matcher) Matches(r *Request) bool {
	method := r.Method
	if m.mode == Wide {
		method = strings.ToUpper(method)
	}
	if len(m.methods) > 0 && !slices.Contains(m.methods, method) || m.path != nil && !m.path(r.Path) {
		return false
	}
	for _, test := range m.headers {
		if !m.headerHolds(test, r) {
			return false
		}
	}
	if len(m.query) == 0 {
		return true
	}
	query, _ := url.ParseQuery(r.RawQuery) // a pair that is not valid is left out
	return !slices.ContainsFunc(m.query, func(test fieldTest) bool {
		return test.invert == (query.Has(test.name) && test.holds(query.Get(test.name)))
	})
}

func (m *Matcher) headerHolds(test fieldTest, r *Request) bool {
	values := r.values(test.name)
	holds := func(value string) bool { return test.holds(value) != test.invert }
	joined := test.invert
	if len(values) > 0 {
		joined = holds(strings.Join(values, ","))
	}
	if m.mode == Plain {
		return joined
	}
	values = append(slices.Clip(values), r.aliases(test.name)...)
	if meetingRefuses := (m.mode == Wide) != test.invert; meetingRefuses && isHost(test.name) {
		values = append(values, hostSpellings(r.Host)...)
	}
	if m.mode == Wide || test.invert {
		values = append(values, listItems(values)...)
	}
	if m.mode == Narrow {
		return joined && !slices.ContainsFunc(values, func(value string) bool { return !holds(value) })
	}
	return joined || slices.ContainsFunc(values, holds)
}

// listItems returns what lies between the commas of each value.
func listItems(values []string) (items []string) {
	for _, value := range values {
		for item := range strings.SplitSeq(value, ",") {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
}

func (r *Request) values(name string) []string {
	switch {
	case isHost(name):
		return []string{r.Host}
	case name == ":method":
		return []string{r.Method}
	}
	return r.Header[name]
}

func isHost(header string) bool { return strings.EqualFold(header, "Host") || header == ":authority" }

// hostSpellings returns a host as servers read it to pick a site: without a final dot, and then without its port too.
func hostSpellings(host string) []string {
	port := (&url.URL{Host: host}).Port()
	name := strings.TrimRight(strings.TrimSuffix(host, ":"+port), ".")
	if port == "" {
		return []string{name}
	}
	return []string{name + ":" + port, name}
}

// aliases returns the values of the other headers that CGI and its heirs take for name, since they read a dash as an underscore.
func (r *Request) aliases(name string) (values []string) {
	dashed := strings.ReplaceAll(name, "_", "-")
	for other, more := range r.Header {
		if len(other) == len(name) && other != name && strings.EqualFold(strings.ReplaceAll(other, "_", "-"), dashed) {
			values = append(values, more...)
		}
	}
	return values
}
