package route

import (
	"bytes"
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"testing"

	"muster/internal/api/link"
)

func TestWhoGetsGzip(t *testing.T) {
	const far, near = "192.0.2.1:1", "[::1]:1"
	for _, c := range []struct {
		from, accepted string
		want           bool
	}{
		{far, "gzip", true}, {far, "br, GZIP ; q=0.5", true}, {far, "*", true}, {far, "", false}, {far, "deflate", false},
		{far, "gzip;q=0", false}, {far, "*, gzip;q=0.0", false}, {far, "gzip;q=x", false},
		{near, "gzip", false}, {"@", "gzip", false}, {near, "gzip, identity;q=0", true}, {near, "gzip, *;q=0", true}, {near, "identity;q=0", false},
	} {
		if got := wantsGzip(&http.Request{RemoteAddr: c.from, Header: http.Header{"Accept-Encoding": {c.accepted}}}); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestASharedBodyIsCompressedOnce(t *testing.T) {
	read := func(body *link.Body) *link.Body {
		r := &Request{Request: &http.Request{RemoteAddr: "192.0.2.1:1", Header: http.Header{"Accept-Encoding": {"gzip"}}}, w: httptest.NewRecorder()}
		return r.compressed(body)
	}
	text := &link.Body{Bytes: bytes.Repeat([]byte("muster"), 1000)}
	if first := read(text); first == text || read(text) != first {
		t.Error("two readers did not share one compressed body")
	}
	noise := &link.Body{Bytes: make([]byte, 4096)}
	_, _ = rand.Read(noise.Bytes)
	if read(noise) != noise {
		t.Error("a body that does not shrink was compressed")
	}
}
