package search

import (
	"bytes"
	"cmp"
	"unicode"
	"unicode/utf8"

	"muster/internal/api/route"
	"muster/internal/api/wire"
)

const (
	maxQuery     = 4096 // bytes
	maxWords     = 16
	defaultLimit = 20 // results of one kind
	maxLimit     = 1000
	// MinIDPrefix keeps a short word, such as "db", from matching random IDs.
	MinIDPrefix = 4
)

// A Query is the words that a row must all match. With no words, every row matches.
type Query struct {
	words [][]byte // in lower case
	whole []byte   // the words, with a space between them
	limit int
}

// ParseQuery reads ?q and ?limit. Its errors do not repeat the query, which may be a secret.
func ParseQuery(r *route.Request) (Query, error) {
	limit, err := r.Uint("limit")
	if err != nil {
		return Query{}, err
	}
	if limit > maxLimit {
		return Query{}, wire.BadRequest("?limit is %d, and may be at most %d", limit, maxLimit)
	}
	return newQuery(r.Query.Get("q"), cmp.Or(int(limit), defaultLimit))
}

func newQuery(text string, limit int) (Query, error) {
	if len(text) > maxQuery {
		return Query{}, wire.BadRequest("The query is %d bytes long, limit %d", len(text), maxQuery)
	}
	words := bytes.Fields(appendLower(nil, text))
	if len(words) > maxWords {
		return Query{}, wire.BadRequest("The query has %d words, limit %d", len(words), maxWords)
	}
	return Query{words: words, whole: bytes.Join(words, []byte(" ")), limit: limit}, nil
}

// Empty reports whether the query has no words.
func (q Query) Empty() bool { return len(q.words) == 0 }

// Start begins a search of one kind.
func (q Query) Start() *Search { return &Search{query: q, Found: Found{Results: []Result{}}} }

// appendLower is strings.ToLower into a buffer, which spares an allocation for each name that has a capital.
func appendLower(buffer []byte, text string) []byte {
	for _, c := range text {
		switch {
		case c >= utf8.RuneSelf:
			buffer = utf8.AppendRune(buffer, unicode.ToLower(c))
		case 'A' <= c && c <= 'Z':
			buffer = append(buffer, byte(c-'A'+'a'))
		default:
			buffer = append(buffer, byte(c))
		}
	}
	return buffer
}
