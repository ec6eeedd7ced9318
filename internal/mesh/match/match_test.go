package match

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestNormalize(t *testing.T) {
	for path, want := range map[string]string{
		"/a/./b/../c": "/a/c", "/../a": "/a", "/a/..": "/", "/a//b": "/a//b", `/a\b`: "/a/b", "/%61%2e%2E/%2e%2e/b": "/b",
		"/a%2fb%3a": "/a%2Fb%3A", "/é {}#": "/%C3%A9%20%7B%7D%23", "/a/.b/..c": "/a/.b/..c", "/%zz%": "/%25zz%25",
	} {
		if got := Normalize(path); got != want {
			t.Errorf("Normalize(%q) = %q, want %q", path, got, want)
		}
	}
}

func compiled(t *testing.T, h HTTP, mode Mode) *Matcher {
	t.Helper()
	m, err := h.Compile(mode)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// However the segments of /admin/keys are spelt and whatever harmless lies between them, some reading meets a deny of it.
func TestNoSpellingGetsRoundADeny(t *testing.T) {
	deny := compiled(t, HTTP{PathExact: "/admin/keys"}, Wide)
	rapid.Check(t, func(t *rapid.T) {
		path := ""
		for _, segment := range []string{"admin", "keys"} {
			path += rapid.SampledFrom([]string{"/", "//", "/./", "/x/../", "/x/..;/", "/x/%2e%2e/", "/x%2F..%2F", "/x/%252e%252e/", `/x\..\`}).Draw(t, "separator")
			for _, c := range segment {
				path += rapid.SampledFrom([]string{string(c), strings.ToUpper(string(c)), fmt.Sprintf("%%%x", c)}).Draw(t, "letter")
			}
			path += rapid.SampledFrom([]string{"", ";a=b", "%3Ba"}).Draw(t, "parameter")
		}
		path += rapid.SampledFrom([]string{"", "/", "/.", "%20"}).Draw(t, "end")
		readings, err := Readings(Normalize(path), false)
		if err == nil && !slices.ContainsFunc(readings, func(path string) bool { return deny.Matches(&Request{Path: path}) }) {
			t.Fatalf("%s has only the readings %q", path, readings)
		}
	})
}

func TestRepeatedHeadersLeanTowardsARefusal(t *testing.T) {
	admin := HTTP{Header: []Field{{Name: "x-role", Exact: "admin"}}}
	for _, c := range []struct {
		header              http.Header
		plain, narrow, wide bool
	}{
		{http.Header{"X-Role": {"admin"}}, true, true, true},
		{http.Header{}, false, false, false},
		{http.Header{"X-Role": {"user", "admin"}}, false, false, true},
		{http.Header{"X-Role": {"user, admin"}}, false, false, true},
		{http.Header{"X_role": {"admin"}}, false, false, true},
		{http.Header{"X-Role": {"admin"}, "X_role": {"root"}}, true, false, true},
	} {
		for mode, want := range map[Mode]bool{Plain: c.plain, Narrow: c.narrow, Wide: c.wide} {
			if got := compiled(t, admin, mode).Matches(&Request{Header: c.header}); got != want {
				t.Errorf("%v in mode %d: got %v", c.header, mode, got)
			}
		}
	}
}

func TestAnAllowOfAllButOneValueLooksInsideAList(t *testing.T) {
	allow := compiled(t, HTTP{Header: []Field{{Name: "x-role", Exact: "admin", Invert: true}}}, Narrow)
	for value, want := range map[string]bool{"user": true, "user, guest": true, "admin": false, "user, admin": false} {
		if got := allow.Matches(&Request{Header: http.Header{"X-Role": {value}}}); got != want {
			t.Errorf("%q: got %v", value, got)
		}
	}
}

func TestNoSpellingOfAHostGetsRoundADeny(t *testing.T) {
	is := HTTP{Header: []Field{{Name: "host", Exact: "Admin.example"}}}
	isNot := HTTP{Header: []Field{{Name: ":authority", Exact: "Admin.example", Invert: true}}}
	for host, want := range map[string]bool{
		"admin.example": true, "ADMIN.example": true, "admin.example.": true, "admin.example:80": true, "admin.example.:": true, "shop.example:80": false, "": false,
	} {
		r := &Request{Host: host}
		if denied, allowed := compiled(t, is, Wide).Matches(r), compiled(t, isNot, Narrow).Matches(r); denied != want || allowed == want {
			t.Errorf("%q: a deny of the host matches: %v; an allow of all others matches: %v", host, denied, allowed)
		}
	}
	withPort := HTTP{Header: []Field{{Name: "host", Exact: "shop.example:80"}}}
	if !compiled(t, withPort, Narrow).Matches(&Request{Host: "shop.example:80"}) {
		t.Error("an allow of a host with its port does not match it")
	}
	if !compiled(t, HTTP{Header: []Field{{Name: ":method", Exact: "DELETE"}}}, Wide).Matches(&Request{Method: "delete"}) {
		t.Error("a deny of a :method does not match it in lower case")
	}
}

func TestARegexMatchesTheWholeTextAndIsBounded(t *testing.T) {
	m := compiled(t, HTTP{PathRegex: "/a|/b"}, Plain)
	for path, want := range map[string]bool{"/a": true, "/b": true, "/ab": false, "/x/b": false} {
		if got := m.Matches(&Request{Path: path}); got != want {
			t.Errorf("%s: got %v", path, got)
		}
	}
	for _, bad := range []string{"(", "a)|(b", "a{1000}b{1000}c{1000}", strings.Repeat("a", 2000)} {
		if _, err := (&HTTP{PathRegex: bad}).Compile(Plain); err == nil {
			t.Errorf("%.40s is accepted", bad)
		}
	}
}

func FuzzNormalize(f *testing.F) {
	f.Add(`a/%2e./\;%25%32%46%`)
	f.Fuzz(func(t *testing.T, rest string) {
		path := Normalize("/" + rest)
		unescaped, err := url.PathUnescape(path)
		if sent := (&url.URL{Path: unescaped, RawPath: path}).EscapedPath(); err != nil || sent != path || Normalize(path) != path {
			t.Errorf("%q became %q, which would be sent as %q: %v", rest, path, sent, err)
		}
		if readings, err := Readings(path, false); err == nil && readings[0] != Canonical(path) {
			t.Errorf("%q has the readings %q", path, readings)
		}
	})
}
