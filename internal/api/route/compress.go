package route

import (
	"bytes"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"

	"muster/internal/api/link"
)

// minCompressed is the shortest body that is compressed. A shorter one fits in one packet anyway.
const minCompressed = 1400

var headerGzip = []string{"gzip"}

var (
	gzipWriters = sync.Pool{New: func() any {
		w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
		return w
	}}
	// compressing has a slot for each writer in use, since one takes about 1 MiB and more than one for each core gains nothing.
	compressing = make(chan struct{}, runtime.GOMAXPROCS(0))
)

// gzipped returns nil unless compression saves a tenth.
func gzipped(plain []byte) []byte {
	compressing <- struct{}{}
	defer func() { <-compressing }()
	w := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(w)
	defer w.Reset(nil)
	var packed bytes.Buffer
	w.Reset(&packed)
	_, _ = w.Write(plain) // a buffer takes it all
	_ = w.Close()
	if packed.Len() > len(plain)-len(plain)/10 {
		return nil
	}
	return packed.Bytes()
}

// mayCompress reports whether a whole body of that length is one that is compressed for a client that asks.
// Between agents none is: the first agent compresses it.
func (r *Request) mayCompress(status, length int) bool {
	return length >= minCompressed && r.sender == nil && status == http.StatusOK
}

// compressed returns the form of a body to send, and sets the headers that say so. The caller has checked mayCompress.
func (r *Request) compressed(body *link.Body) *link.Body {
	header := r.w.Header()
	if header["Content-Encoding"] != nil || header["Etag"] != nil { // which describe the plain body
		return body
	}
	header["Vary"] = append(slices.Clip(header["Vary"]), "Accept-Encoding")
	if !wantsGzip(r.Request) {
		return body
	}
	packed := body.Compressed(gzipped)
	if packed == nil {
		return body
	}
	header["Content-Encoding"] = headerGzip
	return packed
}

// wantsGzip reads Accept-Encoding. Go's clients send gzip unasked, and on this machine it would
// only cost both sides time. So a client there gets it only if it refuses a plain reply.
func wantsGzip(r *http.Request) bool {
	values := r.Header["Accept-Encoding"]
	if len(values) == 0 {
		return false
	}
	from, err := netip.ParseAddrPort(r.RemoteAddr)
	onThisMachine := err != nil || from.Addr().IsLoopback() // a Unix socket's client has no address
	if onThisMachine && accepts(values, "identity", true) {
		return false
	}
	return accepts(values, "gzip", false)
}

// accepts reports whether Accept-Encoding allows a coding. unnamed is the answer if it has neither that coding nor *.
func accepts(values []string, coding string, unnamed bool) bool {
	for _, value := range values {
		for item := range strings.SplitSeq(value, ",") {
			name, parameter, hasWeight := strings.Cut(item, ";")
			allowed := true
			if hasWeight {
				_, text, _ := strings.Cut(parameter, "=")
				weight, _ := strconv.ParseFloat(strings.TrimSpace(text), 64)
				allowed = weight > 0
			}
			if name = strings.TrimSpace(name); strings.EqualFold(name, coding) {
				return allowed
			} else if name == "*" {
				unnamed = allowed
			}
		}
	}
	return unnamed
}
