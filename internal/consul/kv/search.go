package kv

import (
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/ops/search"
)

// SearchSource finds keys by their names. It never looks at a value.
func SearchSource(config Config) search.Source {
	filters := []acl.Permission{acl.KeyRead}
	if config.ListPolicy {
		filters = append(filters, acl.KeyList)
	}
	return search.Source{Kind: "keys", Filters: filters, Find: func(r *route.Request, s *search.Search) {
		for entry := range entries.Scan(r.State, "") {
			if r.Allows(acl.KeyRead.OnStored(entry.Key)) && (!config.ListPolicy || mayList(r, entry.Key)) {
				compareKey(s, entry.Key)
			}
		}
	}}
}

// mayList reports whether the caller holds key:list on key, or on a folder above it.
func mayList(r *route.Request, key string) bool {
	for !r.Allows(acl.KeyList.OnStored(key)) {
		if key == "" {
			return false
		}
		key = key[:strings.LastIndex(key[:len(key)-1], "/")+1]
	}
	return true
}

func compareKey(s *search.Search, key string) {
	s.Name(key)
	s.EndRow(func() search.Result { return search.Result{Name: key} })
}

func findUnder(r *route.Request) (any, error) {
	query, err := search.ParseQuery(r)
	if err != nil {
		return nil, err
	}
	s := query.Start()
	for _, entry := range Visible(r, r.PathValue("key")) {
		compareKey(s, entry.Key)
	}
	return s.Found, nil
}
