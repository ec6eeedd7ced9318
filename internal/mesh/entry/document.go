package entry

import "muster/internal/api/route"

// A documentForm converts entries of one kind to documents. A document is how clients
// know an entry: one flat object, with the fields of the Header beside those of the body.
type documentForm interface {
	// of returns a pointer to the entry's document. The two share their fields, so decoding into the document fills the entry.
	of(*Entry) any
	// filter returns the documents of those entries that pass the request's ?filter.
	filter(*route.Request, []*Entry) (any, error)
}

// documentFunc is the documentForm of a kind whose documents have the type D.
type documentFunc[D any] func(*Entry) D

func (f documentFunc[D]) of(e *Entry) any { return new(f(e)) }

func (f documentFunc[D]) filter(r *route.Request, all []*Entry) (any, error) {
	var documents []D
	for _, e := range all {
		documents = append(documents, f(e))
	}
	return route.Filter(r, documents)
}
