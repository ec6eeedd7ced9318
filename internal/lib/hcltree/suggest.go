package hcltree

import (
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// Nearest returns the known name that a misspelt name most resembles.
func Nearest(name string, known []string) string {
	name = strings.ToLower(name[:min(len(name), 64)])
	best, bestScore := "", -1.0
	for _, candidate := range known {
		score := levenshtein.Match(name, candidate, nil)
		if slices.Equal(letters(name), letters(candidate)) { // in a short word, edit distance overrates a swap
			score++
		}
		if score > bestScore || score == bestScore && candidate < best {
			best, bestScore = candidate, score
		}
	}
	return best
}

func letters(word string) []byte { return slices.Sorted(slices.Values([]byte(word))) }
