package proxy

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// scanned feeds a stream to a framing in pieces of that size, and returns what it lets through.
func scanned(stream string, size int) (passed string, f *framing) {
	f = new(framing)
	for piece := range slices.Chunk([]byte(stream), size) {
		n, err := f.scan(piece)
		passed += string(piece[:n])
		if err != nil {
			break
		}
	}
	return passed, f
}

const (
	post    = "POST / HTTP/1.1\r\nHost: a\r\n"
	chunked = "Transfer-Encoding: chunked\r\n"
	// decoy is a body that looks like an ambiguous request.
	decoy = post + chunked + "Content-Length: 1\r\n\r\n"
)

func TestARequestGivesItsLengthOnce(t *testing.T) {
	earlier := fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", post, len(decoy), decoy) + fmt.Sprintf("%s%s\r\n%x;a=b\r\n%s\r\n0\r\nSum: 1\r\n\r\n", post, chunked, len(decoy), decoy)
	for request, want := range map[string]bool{
		"GET / HTTP/1.1\nHost: a\n\n":                                true,
		post + "X-Content-Length: 1\r\n" + chunked + "\r\n0\r\n\r\n": true,
		decoy: false,
		post + "content-length: 1\r\n" + chunked + "\r\n":                        false,
		post + "Content-Length: 1\r\nContent-Length: 1\r\n\r\na":                 false,
		post + "Content-Length: +1\r\n\r\na":                                     false,
		post + "A: b\r\n c\r\n\r\n":                                              false,
		post + "Content-Length: " + strings.Repeat("0", 80) + "1\r\n\r\na":       false,
		"POST /" + strings.Repeat("a", 200) + " HTTP/1.0\r\n" + chunked + "\r\n": false,
	} {
		for _, size := range []int{1, 7, 4096} {
			passed, f := scanned(earlier+request, size)
			if (f.err == nil) != want || !strings.HasPrefix(passed, earlier) {
				t.Errorf("%q in pieces of %d: %v after %d bytes", request, size, f.err, len(passed))
			}
		}
	}
}

// Wherever net/http has read a whole request, the framing expects the next.
func FuzzFraming(f *testing.F) {
	for _, seed := range []string{decoy, post + "Content-Length: 2\r\n\r\nab" + post + "\r\n", post + chunked + "\r\n1 \r\na\r\n0\r\nA: b\r\n\r\n"} {
		f.Add(seed, uint8(3))
	}
	f.Fuzz(func(t *testing.T, stream string, size uint8) {
		passed, _ := scanned(stream, int(size)+1)
		source := strings.NewReader(passed)
		reader := bufio.NewReader(source)
		for {
			r, err := http.ReadRequest(reader)
			if err != nil || r.ProtoMajor != 1 {
				return
			}
			if _, err := io.Copy(io.Discard, r.Body); err != nil {
				return
			}
			read := passed[:len(passed)-source.Len()-reader.Buffered()]
			if _, f := scanned(read, 1); f.state != inRequestLine || len(f.line) > 0 {
				t.Fatalf("after %q the framing is in state %d", read, f.state)
			}
		}
	})
}
