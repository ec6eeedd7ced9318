package proxy

import (
	"bytes"
	"errors"
	"strconv"
	"sync/atomic"
)

// maxFramingLine is how much of a line is kept. The lines that matter are shorter.
const maxFramingLine = 64

var errAmbiguous = errors.New("the request's length is ambiguous")

type framingState uint8

const (
	inRequestLine framingState = iota
	inHeaders
	inBody
	inChunkSize
	inChunk
	inTrailers
)

// A framing follows the requests of HTTP/1 on a connection, to refuse one that gives its length in two ways.
// net/http would pick one of them in silence, and a load balancer in front of the proxy may have picked the other.
type framing struct {
	off atomic.Bool // the connection has turned to HTTP/2 or a WebSocket
	err error

	state     framingState
	line      []byte // the start of the current line
	tail      [len("/1.0\r\n")]byte
	remaining uint64 // of a body or a chunk

	isHTTP10, chunked bool
	lengths           int // the headers that give one
}

// scan takes the next bytes of the connection. If they end the headers of an ambiguous request, it returns how many precede that end.
func (f *framing) scan(data []byte) (int, error) {
	for at := 0; at < len(data) && !f.off.Load(); {
		if f.state == inBody || f.state == inChunk {
			at += f.skip(len(data) - at)
			continue
		}
		part := data[at:]
		end := bytes.IndexByte(part, '\n')
		if end >= 0 {
			part = part[:end+1]
		}
		f.keep(part)
		at += len(part)
		if end >= 0 && !f.endLine() {
			f.err = errAmbiguous
			return at - 1, f.err
		}
	}
	return len(data), nil
}

func (f *framing) skip(available int) int {
	n := min(uint64(available), f.remaining)
	f.remaining -= n
	if f.remaining == 0 && f.state == inChunk {
		f.state = inChunkSize
	} else if f.remaining == 0 {
		f.state = inRequestLine
	}
	return int(n)
}

func (f *framing) keep(part []byte) {
	f.line = append(f.line, part[:min(len(part), maxFramingLine-len(f.line))]...)
	if f.state == inRequestLine {
		last := part[max(len(part)-len(f.tail), 0):]
		copy(f.tail[:], f.tail[len(last):])
		copy(f.tail[len(f.tail)-len(last):], last)
	}
}

// endLine takes a whole line, and reports whether the request is still unambiguous.
func (f *framing) endLine() bool {
	whole := f.line[len(f.line)-1] == '\n'
	line := bytes.TrimRight(f.line, "\r\n")
	f.line = f.line[:0]
	switch {
	case f.state == inRequestLine && len(line) > 0:
		f.off.Store(string(line) == "PRI * HTTP/2.0")
		f.isHTTP10 = bytes.HasSuffix(bytes.TrimRight(f.tail[:], "\r\n"), []byte("/1.0"))
		f.state = inHeaders
		f.chunked = false
		f.lengths = 0
	case f.state == inHeaders && len(line) > 0:
		return f.header(line, whole)
	case f.state == inHeaders && f.chunked:
		f.state = inChunkSize
	case f.state == inHeaders:
		f.state = inBody
		f.skip(0)
	case f.state == inChunkSize:
		return f.chunkSize(line)
	case f.state == inTrailers && len(line) == 0:
		f.state = inRequestLine
	}
	return true
}

func (f *framing) header(line []byte, whole bool) bool {
	name, value, _ := bytes.Cut(line, []byte(":"))
	var err error
	switch {
	case line[0] == ' ' || line[0] == '\t': // it continues the last header, as RFC 9112 no longer allows
		return false
	case bytes.EqualFold(name, []byte("Content-Length")):
		f.remaining, err = strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 63)
	case bytes.EqualFold(name, []byte("Transfer-Encoding")):
		f.chunked = true
	default:
		return true
	}
	f.lengths++
	return err == nil && whole && f.lengths == 1 && (!f.chunked || !f.isHTTP10)
}

func (f *framing) chunkSize(line []byte) bool {
	digits, _, _ := bytes.Cut(line, []byte(";"))
	size, err := strconv.ParseUint(string(bytes.TrimRight(digits, " \t")), 16, 62)
	f.state = inTrailers
	if size > 0 {
		f.state = inChunk
		f.remaining = size + uint64(len("\r\n"))
	}
	return err == nil && len(digits) < maxFramingLine
}
