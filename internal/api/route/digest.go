package route

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strconv"

	"muster/internal/cluster"
	"muster/internal/lib/lru"
)

// An agent that passes on a Shared route says which body it holds. The server checks and
// answers as ever, but leaves the body out if it is that one. So nothing stale is served.
const (
	// DigestHeader has, in a request between agents, the digest of the body that the
	// sender holds, and in a reply that of the true body, which is absent if they are equal.
	DigestHeader = "X-Muster-Digest"

	minDigested  = 1 << 10
	maxHeldBytes = 128 << 20
)

// bodyFor returns what to send of a, to an agent that may hold it already.
func (r *Request) bodyFor(a *answer) []byte {
	if r.origin == nil || !r.route.Shared || len(a.body) < minDigested || r.Header[DigestHeader] == nil {
		return a.body
	}
	a.digesting.Do(func() {
		sum := sha256.Sum256(a.body)
		a.digest = base64.RawURLEncoding.EncodeToString(sum[:])
	})
	if r.w.Header().Set(DigestHeader, a.digest); r.Header.Get(DigestHeader) == a.digest {
		return nil
	}
	return a.body
}

func (r *Request) heldKey() string { return r.Query.Get("dc") + r.cacheKey() }

type heldBody struct {
	digest string
	answer *answer
}

// fetchShared is fetch for a Shared route, whose last body is kept under key.
func (l *Link) fetchShared(request *http.Request, target cluster.Target, key string, g *gate) (wholeReply, error) {
	l.holding.Do(func() { l.held = lru.New[string, heldBody](maxHeldBytes) })
	held, _ := l.held.Get(key)
	request.Header.Set(DigestHeader, held.digest)
	reply, err := l.fetch(request, target, g)
	switch digest := reply.header.Get(DigestHeader); digest {
	case "":
	case held.digest:
		reply.answer = held.answer
		reply.header.Set("Content-Length", strconv.Itoa(len(reply.body())))
	default:
		l.held.Put(key, heldBody{digest, reply.answer}, len(key)+cap(reply.body()))
	}
	reply.header.Del(DigestHeader)
	return reply, err
}
