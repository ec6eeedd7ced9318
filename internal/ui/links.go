package ui

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	"muster/internal/api/wire"
)

// A page is an address within the console, as assets/links.js makes them.
type page struct {
	path   string // escaped
	params map[string]string
}

// pageAt returns the page whose path has those segments.
func pageAt(segments ...string) page {
	escaped := make([]string, len(segments))
	for i, segment := range segments {
		escaped[i] = escape(segment)
	}
	return page{path: strings.Join(escaped, "/")}
}

// escape also escapes "@", which comes between a name and its namespace.
func escape(name string) string { return strings.ReplaceAll(url.PathEscape(name), "@", "%40") }

func (p page) in(namespace string) page {
	p.path += "@" + escape(namespace)
	return p
}

// with adds a parameter, unless its value is empty.
func (p page) with(name, value string) page {
	if value == "" {
		return p
	}
	params := map[string]string{name: value}
	maps.Copy(params, p.params)
	return page{p.path, params}
}

func (p page) fragment() string {
	query := url.Values{}
	for name, value := range p.params {
		query.Set(name, value)
	}
	return strings.TrimSuffix("#/"+p.path+"?"+query.Encode(), "?")
}

// segments are those of a link's path, unescaped.
type segments []string

// at returns a segment, or "" past the last.
func (s segments) at(i int) string {
	if i < len(s) {
		return s[i]
	}
	return ""
}

func (s segments) from(i int) segments { return s[min(i, len(s)):] }

// pageFor takes the escaped path of a link after /ui/. Of the query it keeps only the parameters that it knows, since another may hold a token.
func pageFor(path string, query url.Values) page {
	var s segments
	for escaped := range strings.SplitSeq(path, "/") {
		segment, err := url.PathUnescape(escaped)
		if err != nil {
			return page{path: escape(path)}
		}
		s = append(s, segment)
	}
	if p, known := nomadPage(s, query); known {
		return p
	}
	if p, known := consulPage(s.from(1)); known {
		return p.with("datacenter", s[0]) // assets/resolve.js makes it ?dc, unless it is the agent's own
	}
	return page{path: path}
}

// consulPage takes what follows the datacenter.
func consulPage(s segments) (p page, known bool) {
	section, name := s.at(0), s.at(1)
	switch {
	case section == "overview":
		return pageAt(), true
	case section == "intentions":
		return pageAt(section), true
	case section == "acls":
		return aclPage("consul", s.from(1)), true
	case section == "kv":
		return keyPage(strings.Join(s.from(1), "/")), true
	case section == "routing-config" && name != "":
		return pageAt("services", name), true
	case section != "services" && section != "nodes":
		return page{}, false
	case name == "":
		return pageAt(section), true
	case section == "services" && s.at(2) == "instances": // the node and the instance's ID may follow
		return pageAt(section, name).with("q", strings.TrimSpace(s.at(3)+" "+s.at(4))), true
	}
	return pageAt(section, name), true
}

func keyPage(path string) page {
	at := func(section, key string) page { return pageAt(strings.Split(section+"/"+key, "/")...) }
	if key, edits := strings.CutSuffix(path, "/edit"); edits {
		return at("key", key)
	}
	if path == "create" || strings.HasSuffix(path, "/create") {
		return pageAt("new-key").with("prefix", strings.TrimSuffix(path, "create"))
	}
	return at("keys", path)
}

// aclPage takes a list's name, and perhaps a row's.
func aclPage(api string, s segments) page {
	list, id := s.at(0), s.at(1)
	switch {
	case !slices.Contains([]string{"tokens", "roles", "policies"}, list):
		return pageAt("tokens")
	case id == "" || id == "create" || id == "new":
		return pageAt(list)
	case list == "tokens":
		return pageAt(list, id)
	}
	return pageAt(list, api, id)
}

func nomadPage(s segments, query url.Values) (p page, known bool) {
	switch s.at(0) {
	case "jobs":
		return jobPage(s.from(1), query), true
	case "exec":
		if id := query.Get("allocation"); id != "" {
			return pageAt("allocations", id, "terminal").with("task", s.at(3)), true
		}
		return jobPage(segments{s.at(1)}, query), true
	case "allocations":
		return allocationPage(s.from(1)), true
	case "clients", "topology":
		if s.at(1) == "" {
			return pageAt("nodes"), true
		}
		return pageAt("clients", s.at(1)), true
	case "servers":
		return pageAt(), true
	case "evaluations":
		if id := cmp.Or(query.Get("currentEval"), s.at(1)); id != "" {
			return pageAt("evaluations", id), true
		}
		return pageAt("jobs"), true
	case "variables":
		return variablePage(s.from(1), query), true
	case "storage", "csi":
		return volumePage(s.from(1), query), true
	case "administration", "access-control":
		return aclPage("nomad", s.from(1)), true
	case "settings":
		return pageAt("sign-in"), true
	}
	return page{}, false
}

// splitNamespace reads NAME@NAMESPACE, or a name whose namespace is in the query.
func splitNamespace(text string, query url.Values) (name, namespace string) {
	asked := query.Get("namespace")
	if asked == "*" {
		asked = ""
	}
	if at := strings.LastIndex(text, "@"); at >= 0 && (asked == "" || asked == text[at+1:]) {
		return text[:at], cmp.Or(text[at+1:], wire.DefaultNamespace)
	}
	return text, cmp.Or(asked, wire.DefaultNamespace)
}

func jobPage(s segments, query url.Values) page {
	switch s.at(0) {
	case "":
		return pageAt("jobs").with("q", query.Get("search"))
	case "run":
		return pageAt("new-job")
	}
	// Nomad's CLI does not escape the slash in the ID of a launch.
	last := slices.IndexFunc(s, func(segment string) bool { return strings.Contains(segment, "@") })
	if last < 0 && (strings.HasPrefix(s.at(1), "periodic-") || strings.HasPrefix(s.at(1), "dispatch-")) {
		last = 1
	}
	length := max(last, 0) + 1
	id, namespace := splitNamespace(strings.Join(s[:length], "/"), query)
	section := "jobs"
	switch s.at(length) {
	case "versions":
		section = "job-versions"
	case "definition":
		section = "edit-job"
	}
	return pageAt(section, id).in(namespace)
}

func allocationPage(s segments) page {
	switch {
	case s.at(0) == "":
		return pageAt("jobs")
	case s.at(1) == "fs":
		return pageAt("allocations", s[0], "files").with("path", strings.Join(s.from(2), "/"))
	case s.at(2) == "fs": // of a task
		return pageAt("allocations", s[0], "files").with("path", strings.Join(slices.Concat(s[1:2], s.from(3)), "/"))
	}
	return pageAt("allocations", s[0]).with("task", s.at(1))
}

func variablePage(s segments, query url.Values) page {
	rest := strings.Join(s.from(1), "/")
	if s.at(0) != "var" || rest == "" {
		return pageAt("variables").with("q", rest)
	}
	if strings.Contains(rest, "@") {
		rest = strings.TrimSuffix(rest, "/edit")
	}
	path, namespace := splitNamespace(rest, query)
	return pageAt(strings.Split("variable/"+path, "/")...).with("namespace", namespace)
}

// volumePage takes volumes/csi/ID, volumes/dynamic/ID or, from before Nomad 1.10, volumes/ID.
func volumePage(s segments, query url.Values) page {
	kind, name := "csi", s.at(1)
	if name == "csi" || name == "dynamic" {
		name = s.at(2)
	}
	if s.at(1) == "dynamic" {
		kind = "host"
	}
	if s.at(0) != "volumes" || name == "" {
		return pageAt("volumes")
	}
	id, namespace := splitNamespace(name, query)
	return pageAt("volumes", kind, id).in(namespace)
}
