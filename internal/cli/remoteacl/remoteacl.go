// Package remoteacl reads tokens, roles and policies through the standard API of a Consul or a Nomad,
// and works out which rules a token holds. Its types have the fields that those APIs send and accept.
package remoteacl

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"time"

	"muster/internal/api/client"
	"muster/internal/auth/identity"
)

// ErrDisabled says that the cluster has no ACLs to read.
var ErrDisabled = errors.New("ACLs are off in this cluster, so every request is allowed")

// A Getter decodes the JSON at path into out, and returns the reply's headers. client.Status must understand its errors.
type Getter func(path string, out any) (http.Header, error)

// Path returns the path of one ACL object, such as a "token", "role" or "policy".
func Path(kind, id string) string { return "/v1/acl/" + kind + "/" + url.PathEscape(id) }

// Expired reports whether a token's ExpirationTime has passed. The zero time never does.
func Expired(at time.Time) bool { return !at.IsZero() && at.Before(time.Now()) }

// Union appends to sources those of more that it does not hold yet.
func Union(sources []identity.RuleSource, more ...identity.RuleSource) []identity.RuleSource {
	for _, source := range more {
		if !slices.Contains(sources, source) {
			sources = append(sources, source)
		}
	}
	return sources
}

// A cache holds the objects that have been read, by path, for the length of one command. The zero cache works.
type cache[T any] map[string]T

// read returns the object at path, or the zero T if it has been deleted.
func (c *cache[T]) read(get Getter, path string) (T, error) {
	object, known := (*c)[path]
	if known {
		return object, nil
	}
	if _, err := get(path, &object); err != nil && client.Status(err) != http.StatusNotFound {
		return object, err
	}
	if *c == nil {
		*c = cache[T]{}
	}
	(*c)[path] = object
	return object, nil
}
