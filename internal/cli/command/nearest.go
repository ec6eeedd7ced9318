package command

import (
	"slices"

	"muster/internal/hcltree"
)

// nearest returns the name that a mistyped one most resembles. Swapped letters
// come first: in a word as short as "get", edit distance overrates them.
func nearest(typed string, names []string) string {
	letters := func(word string) []byte { return slices.Sorted(slices.Values([]byte(word))) }
	for _, name := range names {
		if slices.Equal(letters(name), letters(typed)) {
			return name
		}
	}
	return hcltree.Nearest(typed, names)
}
