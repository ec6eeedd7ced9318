package ui

import (
	"net/http"
	"net/url"
	"strings"

	"muster/internal/lib/listener"
)

// A page cannot set a websocket's headers, apart from its list of subprotocols. So the console offers
// consoleProtocol and then, if it has a token, tokenProtocol followed by the percent-encoded secret.
const (
	protocolHeader  = "Sec-WebSocket-Protocol"
	consoleProtocol = "muster.console"
	tokenProtocol   = "muster.token."
)

// withWebsocketToken returns the console's handshake with its token moved to the Authorization header,
// where the bridge and the API look for it. It returns any other request as it is.
func withWebsocketToken(w http.ResponseWriter, r *http.Request) *http.Request {
	first, second, _ := strings.Cut(r.Header.Get(protocolHeader), ",")
	if first != consoleProtocol || !listener.IsWebsocket(r) {
		return r
	}
	w.Header().Set(protocolHeader, consoleProtocol) // a browser drops a connection on which none was chosen
	r = r.Clone(r.Context())
	r.Header.Del(protocolHeader)
	if escaped, hasToken := strings.CutPrefix(strings.TrimSpace(second), tokenProtocol); hasToken {
		secret, _ := url.PathUnescape(escaped) // one that is malformed is no token
		r.Header.Set("Authorization", "Bearer "+secret)
	}
	return r
}
