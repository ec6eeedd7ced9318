package lru

import "testing"

func TestTheLeastRecentlyUsedMakeRoom(t *testing.T) {
	c := New[rune, bool](10)
	holds := func(want string) {
		t.Helper()
		got := ""
		for _, key := range "abcde" {
			if c.entries.Contains(key) {
				got += string(key)
			}
		}
		if got != want {
			t.Fatalf("holds %q, want %q", got, want)
		}
	}
	c.Put('a', true, 4)
	c.Put('b', true, 4)
	c.Put('b', true, 6)
	holds("ab")
	if value, ok := c.Get('a'); !value || !ok {
		t.Fatal("a is gone")
	}
	c.Put('c', true, 1)
	holds("ac")
	c.Put('d', true, 11)
	holds("d")
	c.Put('e', true, 1)
	holds("e")
}
