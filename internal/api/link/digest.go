package link

import (
	"context"
	"strconv"

	"muster/internal/lib/lru"
)

// DigestHeader has, in a request between agents, the digest of the body that the sender already has.
// The server authorises and answers as ever, and gives the digest of the true body. It leaves that
// body out if the two are equal, so nothing stale is served.
const DigestHeader = "X-Muster-Digest"

// maxKnownBytes bounds the bodies that a link keeps for that.
const maxKnownBytes = 128 << 20

type knownBody struct {
	digest string
	body   *Body
}

// fetchUnlessKnown is fetch, with the last body kept under f.BodyKey.
func (l *Link) fetchUnlessKnown(ctx context.Context, f Forward) (Reply, error) {
	l.bodiesOnce.Do(func() { l.bodies = lru.New[string, knownBody](maxKnownBytes) })
	known, _ := l.bodies.Get(f.BodyKey)
	reply, err := l.fetchForward(ctx, f, &known.digest)
	if err != nil {
		return Reply{}, err
	}
	switch digest := reply.Header.Get(DigestHeader); digest {
	case "":
	case known.digest:
		reply.Body = known.body
		reply.Header.Set("Content-Length", strconv.Itoa(len(reply.Body.Bytes)))
	default:
		l.bodies.Put(f.BodyKey, knownBody{digest, reply.Body}, len(f.BodyKey)+cap(reply.Body.Bytes))
	}
	reply.Header.Del(DigestHeader)
	return reply, nil
}
