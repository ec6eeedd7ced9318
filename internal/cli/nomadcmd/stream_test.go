package nomadcmd

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func FuzzLastLines(f *testing.F) {
	for _, seed := range []string{"", "\n", "a", "a\nb", "a\nb\n", "\n\n\n"} {
		f.Add(seed, uint8(0))
		f.Add(seed, uint8(1))
		f.Add(seed, uint8(5))
	}
	f.Fuzz(func(t *testing.T, text string, n uint8) {
		lines := slices.Collect(strings.Lines(text))
		want := strings.Join(lines[max(len(lines)-int(n), 0):], "")
		if got := string(lastLines([]byte(text), uint(n))); got != want {
			t.Errorf("lastLines(%q, %d) = %q, want %q", text, n, got, want)
		}
	})
}

func TestTheEscapeCountsOnlyAtTheStartOfALine(t *testing.T) {
	for typed, want := range map[string]bool{"~.": true, "ls\r~.": true, "\r\r~.": true, "cd ~.": false, "\r~x.": false} {
		var left bool
		keys := &escaper{Reader: iotest.OneByteReader(strings.NewReader(typed)), sequence: "\r~.", seen: 1, leave: func() { left = true }}
		if _, err := io.ReadAll(keys); err != nil || left != want {
			t.Errorf("typing %q: left = %v (%v), want %v", typed, left, err, want)
		}
	}
}
