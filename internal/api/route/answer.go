package route

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// An answer is a handler's result, encoded. Readers of a Shared route share one.
type answer struct {
	status      int
	contentType string
	body        link.Body
	stream      Stream
	index       uint64          // from SetIndex, or 0
	features    []store.Feature // that a client agent must know to act on the body
	guarded     guard.Result

	reusable   bool // it goes back to spareAnswers once it is sent
	digestOnce sync.Once
	digest     string
}

// spareAnswers holds answers whose bodies Appenders have written, and that have been sent.
var spareAnswers = sync.Pool{New: func() any { return new(answer) }}

// evaluate runs the handler. It fails closed if the handler has not checked what its route declares.
func evaluate(r *Request) (*answer, error) {
	result, err := r.route.Handle(r)
	if absent, ok := errors.AsType[*wire.Error](err); ok && absent.Status == http.StatusNotFound && r.route.Watch != nil {
		result = Text(absent.Status, absent.Message)
	} else if err != nil {
		return nil, err
	} else if r.route.takesToken() && len(r.route.Filters) == 0 && !r.Result().Checked() {
		return nil, errUnchecked
	}
	a, err := encode(r, result)
	if err != nil {
		return nil, err
	}
	// This holds for every caller, since a shared answer that depends on no question would serve them all.
	if len(r.route.Filters) > 0 && !r.Result().Filtered() && a.mayHoldRows() {
		return nil, errUnfiltered
	}
	a.index = r.index
	a.guarded = *r.Result()
	return a, nil
}

var errUnfiltered = errors.New("bug: the route returned rows and filtered none of them")

func (a *answer) mayHoldRows() bool {
	if a.status >= http.StatusBadRequest {
		return false
	}
	switch string(bytes.TrimSpace(a.body.Bytes)) {
	case "", "null", "[]", "{}":
		return a.stream != nil
	}
	return true
}

func encode(r *Request, result any) (_ *answer, err error) {
	pretty := r.router.config.Pretty || r.Query.Has("pretty")
	if appender, ok := result.(Appender); ok && !pretty && !r.route.Shared {
		a := spareAnswers.Get().(*answer)
		a.status = http.StatusOK
		a.contentType = jsonType
		a.body.Bytes = appender.AppendJSON(a.body.Bytes[:0])
		a.reusable = true
		return a, nil
	}
	a := &answer{status: http.StatusOK}
	switch reply := result.(type) {
	case nil:
		return a, nil
	case Stream:
		a.stream = reply
		return a, nil
	case Reply:
		a.status = cmp.Or(reply.Status, http.StatusOK)
		if reply.ContentType != "" {
			a.contentType = reply.ContentType
			a.body.Bytes = reply.Body
			return a, nil
		}
		result = reply.JSON
	}
	a.contentType = jsonType
	a.features = clientFeatures(result)
	if pretty {
		a.body.Bytes, err = json.MarshalIndent(result, "", "    ")
		a.body.Bytes = append(a.body.Bytes, '\n')
	} else {
		a.body.Bytes, err = json.Marshal(result)
	}
	if err != nil {
		return nil, fmt.Errorf("encode the reply: %w", err)
	}
	return a, nil
}

// bodyDigest returns the value for link.DigestHeader.
func (a *answer) bodyDigest() string {
	a.digestOnce.Do(func() {
		sum := sha256.Sum256(a.body.Bytes)
		a.digest = base64.RawURLEncoding.EncodeToString(sum[:])
	})
	return a.digest
}

// size returns about how many bytes the answer takes.
func (a *answer) size() int {
	const overhead = 256
	return cap(a.body.Bytes) + a.guarded.Size() + overhead
}
