package listener

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

const trustHint = "; to trust an origin, name it in the response header Access-Control-Allow-Origin"

var sameOrigin = http.NewCrossOriginProtection()

// forged says why r may be a write that another site's page makes through its visitor's
// browser, with whatever that may do without a token. Other clients are not affected.
func (c *Config) forged(r *http.Request) (why string) {
	if reads(r) {
		// A link or an image shows no origin. Pages cannot change the User-Agent of those, nor of a websocket.
		switch browser := strings.HasPrefix(r.UserAgent(), "Mozilla/"); {
		case browser && c.WritesOnGET != nil && c.WritesOnGET(r.URL.Path):
			return "A browser may not change anything with GET; use PUT"
		case browser && r.Header.Get("Upgrade") != "" && rebound(r, r.Header.Get("Origin")): // the handshake itself refuses other origins
			return "A page may open a websocket to a loopback address over plain HTTP only as localhost or by that address"
		}
		return ""
	}
	switch origin := r.Header.Get("Origin"); {
	case origin != "" && origin != "null" && origin == c.Headers.Get("Access-Control-Allow-Origin"):
	case sameOrigin.Check(r) != nil:
		return "A page of another origin may not write" + trustHint
	case rebound(r, origin):
		return "A page may write to a loopback address over plain HTTP only as localhost or by that address" + trustHint
	}
	return ""
}

func reads(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions
}

// rebound reports whether a page reached a loopback port under a name from DNS. Any site can
// point its name there, and then counts as the same origin. It cannot show a certificate for it.
func rebound(r *http.Request, origin string) bool {
	page, err := url.Parse(origin)
	local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if err != nil || page.Scheme != "http" || !isTCP || !local.IP.IsLoopback() {
		return false
	}
	_, notAnAddress := netip.ParseAddr(page.Hostname())
	return notAnAddress != nil && !strings.HasSuffix("."+page.Hostname(), ".localhost")
}
