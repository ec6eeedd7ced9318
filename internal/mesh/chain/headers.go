package chain

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const maxHeaderChanges = 128

// HeaderChanges are made to a request or a response, in the order Remove, Set, Add.
type HeaderChanges struct {
	Add    map[string]string `json:",omitempty"`
	Set    map[string]string `json:",omitempty"`
	Remove []string          `json:",omitempty"`
}

// framingHeaders say where a message ends and how a connection is used, which is for the proxy to decide.
var framingHeaders = []string{"connection", "content-length", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}

// Validate checks the changes, which may be nil.
func (c *HeaderChanges) Validate() error {
	if c == nil {
		return nil
	}
	names := slices.Concat(slices.Sorted(maps.Keys(c.Add)), slices.Sorted(maps.Keys(c.Set)), c.Remove)
	if len(names) > maxHeaderChanges {
		return fmt.Errorf("it changes %d headers, limit %d", len(names), maxHeaderChanges)
	}
	for _, name := range names {
		if !httpguts.ValidHeaderFieldName(name) || slices.Contains(framingHeaders, strings.ToLower(name)) {
			return fmt.Errorf("the header %.64q cannot be changed", name)
		}
		for _, value := range []string{c.Add[name], c.Set[name]} {
			if !httpguts.ValidHeaderFieldValue(value) {
				return fmt.Errorf("the value of the header %q has a character that HTTP does not allow", name)
			}
			if variable := unknownVariable(value); variable != "" {
				return fmt.Errorf("the header %q has Envoy's variable %.64s, and Muster has only %s", name, variable, strings.Join(variables, " and "))
			}
		}
	}
	return nil
}

// Apply makes the changes, which may be nil. peer is the address, with its port, that the request came from.
func (c *HeaderChanges) Apply(header http.Header, peer string) {
	if c == nil {
		return
	}
	for _, name := range c.Remove {
		header.Del(name)
	}
	for name, value := range c.Set {
		header.Set(name, expand(value, peer))
	}
	for name, value := range c.Add {
		header.Add(name, expand(value, peer))
	}
}

// then returns the changes of c and of later as one. Where both set or add a header, later's value holds. Either may be nil.
func (c *HeaderChanges) then(later *HeaderChanges) *HeaderChanges {
	if c == nil {
		return later
	}
	if later == nil {
		return c
	}
	both := &HeaderChanges{Add: map[string]string{}, Set: map[string]string{}, Remove: slices.Concat(c.Remove, later.Remove)}
	for _, part := range []*HeaderChanges{c, later} {
		for name, value := range part.Add {
			both.Add[strings.ToLower(name)] = value
		}
		for name, value := range part.Set {
			both.Set[strings.ToLower(name)] = value
		}
	}
	return both
}
