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

// checkForgery returns why r may be a cross-site request forgery: a request that another site's page makes through
// its visitor's browser, to use what the visitor may do without a token. Clients other than browsers are not affected.
func (c *Config) checkForgery(r *http.Request) (why string) {
	if mayBeFromPlainPage(r) && isDNSName(r.Host) && reachedLoopback(r) && !c.trusts("http://"+r.Host) {
		return "A browser may reach a loopback address over plain HTTP only as localhost or by that address, " +
			"since any site can point its own name there (DNS rebinding). Use one of those, or HTTPS" + trustHint
	}
	if IsWebsocket(r) && !c.trusts(r.Header.Get("Origin")) && sameOrigin.Check(asWrite(r)) != nil {
		return "A page of another origin may not open a websocket"
	}
	if isRead(r) {
		// The request for a link or an image has no Origin header, but a page cannot change its User-Agent.
		if hasBrowserAgent(r) && c.WritesOnGET != nil && c.WritesOnGET(r.URL.Path) {
			return "A browser may not change anything with GET; use PUT"
		}
		return ""
	}
	switch origin := r.Header.Get("Origin"); {
	case c.trusts(origin):
	case sameOrigin.Check(r) != nil:
		return "A page of another origin may not write" + trustHint
	case isPlainAndNamed(origin) && reachedLoopback(r):
		return "A page may write to a loopback address over plain HTTP only as localhost or by that address" + trustHint
	}
	return ""
}

func isRead(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions
}

// IsWebsocket reports whether r is a websocket's handshake. That is a GET, but what follows it runs a command.
func IsWebsocket(r *http.Request) bool { return r.Header["Sec-Websocket-Key"] != nil }

// asWrite returns r as a PUT, since CrossOriginProtection passes every GET.
func asWrite(r *http.Request) *http.Request {
	write := *r
	write.Method = http.MethodPut
	return &write
}

func (c *Config) trusts(origin string) bool {
	return origin != "" && origin != "null" && origin == c.Headers.Get("Access-Control-Allow-Origin")
}

func hasBrowserAgent(r *http.Request) bool { return strings.HasPrefix(r.UserAgent(), "Mozilla/") }

// mayBeFromPlainPage reports whether a browser may have sent r to an http:// address. A page that has
// pointed its name here counts as the same origin, so it can leave out Origin and Referer, and in Firefox
// replace the User-Agent. It can empty Accept-Language but not remove it, and it cannot show a certificate.
func mayBeFromPlainPage(r *http.Request) bool {
	if r.TLS != nil || !hasBrowserAgent(r) && r.Header["Accept-Language"] == nil {
		return false
	}
	// Browsers send this header to a DNS name only over HTTPS, which a proxy has then terminated, and no page can set it.
	if r.Header["Sec-Fetch-Mode"] != nil {
		return strings.HasPrefix(r.Referer(), "http://"+r.Host+"/")
	}
	// A websocket's handshake lacks that header in Chromium, but always shows its origin.
	return !strings.HasPrefix(r.Header.Get("Origin"), "https://")
}

func reachedLoopback(r *http.Request) bool {
	local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return isTCP && local.IP.IsLoopback()
}

func isPlainAndNamed(origin string) bool {
	host, plain := strings.CutPrefix(origin, "http://")
	return plain && isDNSName(host)
}

// isDNSName reports whether host, which may have a port, is neither an IP address nor a name that browsers keep for loopback.
func isDNSName(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	if _, err := netip.ParseAddr(name); err == nil {
		return false
	}
	return name != "localhost" && !strings.HasSuffix(name, ".localhost")
}
