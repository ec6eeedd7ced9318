package wire

import (
	"net/http"
	"strings"
	"unicode"

	"muster/internal/store"
)

// CheckPath refuses a path with a character that no name may hold.
func (api API) CheckPath(path string) error {
	newlines := api.Dialect().NewlineInNames
	barred := func(c rune) bool { return unicode.IsControl(c) && (c != '\n' || !newlines) }
	if strings.ContainsFunc(path, barred) {
		return BadRequest("Invalid URL path: it holds a control character")
	}
	return nil
}

// CheckScope refuses the parameters and headers that name a namespace, partition or peer that the request cannot be for.
func (p *Params) CheckScope(header http.Header) error {
	if p.api.Dialect().HasNamespaces {
		return p.checkOneNamespace(header)
	}
	for _, name := range [...]string{"ns", "partition", "peer", "sameness-group"} {
		if err := checkDefaultScope("query parameter", name, p.Query.Get(name)); err != nil {
			return err
		}
	}
	for _, name := range [...]string{"X-Consul-Namespace", "X-Consul-Partition"} {
		for _, value := range header[name] {
			if err := checkDefaultScope("header", name, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// scopeKeys are the folded keys by which a body would name such a scope.
var scopeKeys = []string{"namespace", "partition", "peer", "peername", "samenessgroup"}

// checkDefaultScope refuses any namespace or partition but the default one, and any peer or sameness group.
func checkDefaultScope(what, name, value string) error {
	if value == "" {
		return nil
	}
	lower := strings.ToLower(name)
	if value == "default" && !strings.HasPrefix(lower, "peer") && !strings.HasPrefix(lower, "sameness") {
		return nil
	}
	return BadRequest("Invalid %s %.64q: Muster's Consul API has no namespaces, partitions or peers", what, name)
}

func (p *Params) checkOneNamespace(header http.Header) error {
	if strings.Contains(p.Namespace(), store.Separator) {
		return BadRequest("Invalid namespace: it holds a control character")
	}
	for _, name := range header["X-Nomad-Namespace"] {
		if err := p.CheckNamespace("the header X-Nomad-Namespace", name); err != nil {
			return err
		}
	}
	return nil
}

// CheckNamespace refuses a Nomad namespace, named in a header or body, that is not the request's.
func (p *Params) CheckNamespace(where, name string) error {
	if name != "" && name != p.Namespace() {
		return BadRequest("The request is for namespace %.128q, but %s names %.128q: give it as ?namespace", p.Namespace(), where, name)
	}
	return nil
}
