package link

import (
	"strconv"
	"testing"
)

func TestOneTokenCannotPushAnothersRepliesOutOfTheCache(t *testing.T) {
	var c replyCache
	add := func(slot, path string) *cacheEntry {
		e := &cacheEntry{cacheSource: cacheSource{request: Forward{Path: path}}, key: cacheKey{cacheOwner{slot: slot}, path}, stop: func() {}}
		c.share(e.key.owner).byPath.Add(path, e)
		c.weigh(e, 0)
		return e
	}
	quiet, first := add("quiet", "/web"), add("busy", "/first")
	for i := range 2 * maxCachedBytes / cachedOverhead {
		add("busy", "/"+strconv.Itoa(i))
	}
	if quiet.dropped.Load() || !first.dropped.Load() || c.bytes > maxCachedBytes {
		t.Errorf("dropped the quiet token's: %v, the busy one's first: %v; %d bytes are left", quiet.dropped.Load(), first.dropped.Load(), c.bytes)
	}
	c.close()
	if c.bytes != 0 || len(c.shares) != 0 {
		t.Errorf("a closed cache has %d bytes of %d tokens", c.bytes, len(c.shares))
	}
}
