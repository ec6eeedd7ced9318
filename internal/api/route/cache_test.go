package route

import (
	"fmt"
	"testing"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
)

func TestTheCacheKeepsToItsLimit(t *testing.T) {
	c := newCache(100 << 10)
	get := func(key string, index uint64) bool {
		_, hit, _ := c.get(key, index, guard.Caller{Authorizer: acl.Unrestricted}, func() (*answer, error) { return &answer{body: link.Body{Bytes: make([]byte, 10<<10)}}, nil })
		return hit
	}
	for i := range 100 {
		get(fmt.Sprint(i%30), uint64(i))
		held := 0
		for _, q := range c.queries.Values() {
			held += q.variants[0].size()
		}
		if held > c.bytes || c.bytes > c.limit {
			t.Fatalf("holds %d bytes, counts %d, limit %d", held, c.bytes, c.limit)
		}
	}
	if !get("9", 99) || get("9", 98) || !get("9", 99) || get("9", 100) {
		t.Error("a reply must serve its own index only, and outlast a reader of an older one")
	}
}
