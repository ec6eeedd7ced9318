package search

import (
	"bytes"
	"cmp"
	"slices"
)

// A Result is a row that matched. docs/reference/search.md says what each kind puts in the fields.
type Result struct {
	Name      string
	ID        string `json:",omitempty"`
	Namespace string `json:",omitempty"`
	// Parent is the service of an instance, or the job of an allocation, deployment or evaluation.
	Parent string   `json:",omitempty"`
	Node   string   `json:",omitempty"`
	States []string `json:",omitempty"`
	// Matched is a text besides the name that a word was found in, such as a tag.
	Matched string `json:",omitempty"`
	// Exact is set if the query is the whole of the name or ID.
	Exact bool `json:",omitempty"`

	rank rank
}

// Found holds the best results, and counts all.
type Found struct {
	Count   int
	Results []Result
}

// A rank is how well a row matches. Higher is better.
type rank uint8

const (
	anywhere rank = iota
	startOfName
	startOfID
	wholeText // a word is the whole of a name, tag or the like
	exact
)

// A Search compares the rows of one kind with a query. For each row, call Name, ID, Text and State as they apply, and then EndRow.
// It allocates nothing for a row that is not among the best so far.
type Search struct {
	Found

	query  Query
	buffer []byte
	row    row
}

// A row is what is known of the row being compared.
type row struct {
	words   uint32 // a bit for each word that has matched
	rank    rank
	matched string
}

// Name compares the row's name, given in parts that are joined. A word may be anywhere in it.
func (s *Search) Name(parts ...string) {
	name := s.lower(parts...)
	if !s.compare(name) {
		return
	}
	if bytes.Equal(name, s.query.whole) {
		s.raise(exact)
	} else if bytes.HasPrefix(name, s.query.words[0]) {
		s.raise(startOfName)
	}
}

// Text compares another text of the row, such as a tag. A word may be anywhere in it.
func (s *Search) Text(text string) {
	before := s.row.words
	s.compare(s.lower(text))
	if s.row.words != before {
		s.row.matched = cmp.Or(s.row.matched, text)
	}
}

// Joined is Text for one given in parts. It is not reported as Result.Matched.
func (s *Search) Joined(parts ...string) { s.compare(s.lower(parts...)) }

// ID compares a random ID. A word must be at its start.
func (s *Search) ID(id string) {
	for i, word := range s.query.words {
		if len(word) < MinIDPrefix || len(word) > len(id) || !bytes.Equal(s.lower(id[:len(word)]), word) {
			continue
		}
		s.row.words |= 1 << i
		s.raise(startOfID)
		if len(word) == len(id) && len(s.query.words) == 1 {
			s.raise(exact)
		}
	}
}

// State compares words such as "critical". A word must be the whole of one.
func (s *Search) State(states ...string) {
	for i, word := range s.query.words {
		for _, state := range states {
			if string(word) == state {
				s.row.words |= 1 << i
			}
		}
	}
}

// EndRow counts the row if every word has matched, and calls describe if it is among the best. Of equals, the first is better.
func (s *Search) EndRow(describe func() Result) {
	ended := s.row
	s.row = row{}
	if ended.words != 1<<len(s.query.words)-1 {
		return
	}
	s.Count++
	at := len(s.Results)
	for at > 0 && s.Results[at-1].rank < ended.rank {
		at--
	}
	if at == s.query.limit {
		return
	}
	result := describe()
	result.rank = ended.rank
	result.Exact = ended.rank == exact
	result.Matched = ended.matched
	kept := min(len(s.Results), s.query.limit-1)
	s.Results = slices.Insert(s.Results[:kept], at, result)
}

// Words returns the query's words, in lower case.
func (s *Search) Words() []string {
	words := make([]string, len(s.query.words))
	for i, word := range s.query.words {
		words[i] = string(word)
	}
	return words
}

// Outranks reports whether the results so far leave no room for a row whose name begins with start,
// if no word is the whole of that name or matches its ID. A source may add such rows to Count without comparing them.
func (s *Search) Outranks(start string) bool {
	best := anywhere
	if bytes.HasPrefix(s.lower(start), s.query.words[0]) {
		best = startOfName
	}
	return len(s.Results) == s.query.limit && s.Results[s.query.limit-1].rank >= best
}

func (s *Search) lower(parts ...string) []byte {
	s.buffer = s.buffer[:0]
	for _, part := range parts {
		s.buffer = appendLower(s.buffer, part)
	}
	return s.buffer
}

// compare notes the words that text holds, and reports whether there are any.
func (s *Search) compare(text []byte) (found bool) {
	for i, word := range s.query.words {
		if !bytes.Contains(text, word) {
			continue
		}
		found = true
		s.row.words |= 1 << i
		if len(word) == len(text) {
			s.raise(wholeText)
		}
	}
	return found
}

func (s *Search) raise(to rank) { s.row.rank = max(s.row.rank, to) }
