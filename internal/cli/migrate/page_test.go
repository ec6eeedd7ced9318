package migrate

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

func TestPagesHoldEachKeyOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		letters := rapid.SampledFrom([]string{"abé", "abéè/", "ab/. \t\ufffd"}).Draw(t, "letters")
		names := rapid.SliceOf(rapid.StringOfN(rapid.RuneFrom([]rune(letters)), 1, 5, -1)).Draw(t, "names")
		slices.Sort(names)
		names = slices.Compact(names)
		limit := rapid.IntRange(1, 4).Draw(t, "limit")
		var read []string
		for _, p := range paginate("", names, limit) {
			held := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, p.prefix) || p.exact && name != p.prefix })
			if read = append(read, held...); !fitsInPath(p.prefix) || p.size != len(held) || p.size > limit && !strings.Contains(letters, "/") {
				t.Fatalf("page %+v holds %q", p, held)
			}
		}
		if !slices.Equal(read, names) {
			t.Fatalf("the pages hold %q", read)
		}
	})
}
