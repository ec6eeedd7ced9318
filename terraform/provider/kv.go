package provider

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/api/client"
)

// A kvEntry is what a key holds.
type kvEntry struct {
	value string
	flags uint64
}

// entries are entries by key.
type entries map[string]kvEntry

// add refuses a key that cannot be stored, or is there already.
func (e entries) add(key string, content kvEntry) error {
	if _, twice := e[key]; twice && !isUnknown(key) {
		return fmt.Errorf("the key %q is given twice", key)
	}
	if strings.HasPrefix(key, "/") {
		return fmt.Errorf("the key %q must not begin with a slash", key)
	}
	e[key] = content
	return nil
}

// A kvChange is the writes that lead from some entries to others.
type kvChange struct {
	set    entries
	remove []string
}

// between returns the change from before to after. Of the keys that after lacks, it removes those for which removes returns true.
func between(before, after entries, removes func(key string) bool) kvChange {
	c := kvChange{set: maps.Clone(after)}
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if content, stays := after[key]; stays && content == before[key] {
			delete(c.set, key)
		} else if !stays && removes(key) {
			c.remove = append(c.remove, key)
		}
	}
	return c
}

func (c kvChange) demands() []demand {
	return onKeys(acl.KeyWrite, append(slices.Sorted(maps.Keys(c.set)), c.remove...))
}

func onKeys(permission acl.Permission, keys []string) (demands []demand) {
	for _, key := range keys {
		demands = append(demands, demand{permission.On(key)})
	}
	return demands
}

func (c kvChange) apply(s site) error {
	for _, key := range slices.Sorted(maps.Keys(c.set)) {
		target := fmt.Sprintf("/v1/kv/%s?flags=%d", client.EscapePath(key), c.set[key].flags)
		if _, err := s.send(http.MethodPut, target, []byte(c.set[key].value), nil); err != nil {
			return err
		}
	}
	for _, key := range c.remove {
		if err := s.delete("/v1/kv/" + client.EscapePath(key)); err != nil {
			return err
		}
	}
	return nil
}

// readKeys returns those of keys that exist.
func readKeys(s site, keys []string) (entries, error) {
	found := entries{}
	for _, key := range keys {
		if err := found.fetch(s, client.EscapePath(key)); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func readPrefix(s site, prefix string) (entries, error) {
	found := entries{}
	return found, found.fetch(s, client.EscapePath(prefix)+"?recurse")
}

func (e entries) fetch(s site, target string) error {
	if strings.HasPrefix(target, "/") {
		return errors.New("a key or prefix must not begin with a slash")
	}
	var pairs []consul.KVPair
	shortened, err := s.list("/v1/kv/"+target, &pairs)
	if err != nil && !errors.Is(err, errGone) {
		return err
	}
	if shortened {
		return errors.New("ACLs hide some of the keys")
	}
	for _, pair := range pairs {
		e[pair.Key] = kvEntry{string(pair.Value), pair.Flags}
	}
	return nil
}

// text returns the value as Terraform can hold it, which is enough to show that it has drifted.
func (e kvEntry) text() string { return strings.ToValidUTF8(e.value, "\uFFFD") }
