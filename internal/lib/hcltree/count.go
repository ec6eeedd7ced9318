package hcltree

// Limits on a document, which are checked before it is built. Any policy of 1 MiB is within them.
const (
	maxTokens = 1 << 20 // of HCL
	maxValues = 1 << 19 // of JSON
)

// EstimateTokens returns a rough upper bound on the tokens in text, whether that is JSON, HCL, or either
// inside a string of the other. It counts each word and each punctuation mark, and allocates nothing.
func EstimateTokens(text []byte) (tokens int) {
	inWord := false
	for _, c := range text {
		word := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_'
		if c != ' ' && (!word || !inWord) {
			tokens++
		}
		inWord = word
	}
	return tokens
}

// countValues returns the number of values in valid JSON, with an empty list or object counted as two.
func countValues(src []byte) int {
	values := 1
	quoted := false
	for i := 0; i < len(src); i++ {
		switch c := src[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == ',' || c == '[' || c == '{'):
			values++
		}
	}
	return values
}
