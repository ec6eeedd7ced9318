package proxy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/textproto"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"muster/internal/mesh/chain"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/match"
)

// An exchange is one request on its way through the proxy.
type exchange struct {
	proxy *Proxy
	plan  *plan
	conn  *httpConn
	w     http.ResponseWriter
	r     *http.Request
	ctx   context.Context
	visit

	// request is what routes and intentions look at. With the visit's path, it is also what is sent on.
	request         match.Request
	grpc, websocket bool

	// Each step on the way sets those of these that are still unset.
	requestTimeout, idleTimeout time.Duration
	retries                     *chain.Retries
	responseChanges             []*chain.HeaderChanges

	body       *body // nil if the request has none, or it has not been read
	idle       *time.Timer
	cookies    []*http.Cookie // to set for a hash policy
	sent       bool           // an instance may have got the request
	closeAfter bool           // the connection is not to be used again
}

// hopHeaders are about one connection, and are not passed on.
var hopHeaders = []string{
	"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Http2-Settings", undeliveredHeader,
}

func dropHopHeaders(header http.Header) {
	for _, value := range header["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			header.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopHeaders {
		delete(header, name)
	}
}

var noValue = []string{""}

// read puts the request in the form in which it is both decided and sent on. If it returns false, it has answered it.
func (x *exchange) read() bool {
	r := x.r
	header := r.Header
	if r.ProtoMajor == 2 {
		tidyHTTP2(header)
	}
	x.grpc = r.ProtoMajor == 2 && strings.HasPrefix(header.Get("Content-Type"), "application/grpc")
	// Any other upgrade, as to h2c, would let further requests past the intentions.
	x.websocket = r.ProtoMajor == 1 && r.Method == http.MethodGet && r.ContentLength == 0 &&
		strings.EqualFold(header.Get("Upgrade"), "websocket") && httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade")
	wantsTrailers := httpguts.HeaderValuesContainsToken(header["Te"], "trailers")
	dropHopHeaders(header)
	delete(header, "Expect") // net/http answers it when the body is read
	if wantsTrailers {
		header["Te"] = []string{"trailers"}
	}
	if x.websocket {
		header["Connection"] = []string{"Upgrade"}
		header["Upgrade"] = []string{"websocket"}
	}
	x.request = match.Request{Method: r.Method, Host: r.Host, RawQuery: r.URL.RawQuery, Header: header}
	x.requestID = header.Get("X-Request-Id")
	if r.Method == "PRI" { // the framing has taken it for the start of HTTP/2, and checks no further request
		x.w.Header().Set("Connection", "close")
	}
	if r.Method == http.MethodConnect {
		x.reject(http.StatusMethodNotAllowed, "the proxy opens no tunnels")
		return false
	}
	// net/http checks these only in HTTP/1. A method is a token, as a header's name is: with a space it could put another path in the request line.
	if !httpguts.ValidHeaderFieldName(r.Method) || !httpguts.ValidHostHeader(r.Host) {
		x.reject(http.StatusBadRequest, "its method or its host has a character that HTTP does not allow")
		return false
	}
	return x.readPath() && x.checkUnderscores()
}

// tidyHTTP2 removes what net/http removes only from the headers of HTTP/1: the Host, and the spaces around each value.
func tidyHTTP2(header http.Header) {
	delete(header, "Host")
	for _, values := range header {
		for i, value := range values {
			values[i] = textproto.TrimString(value)
		}
	}
}

func (x *exchange) readPath() bool {
	settings := x.plan.normalization
	path, _, _ := strings.Cut(x.r.RequestURI, "?")
	if !strings.HasPrefix(path, "/") || settings.InsecureDisablePathNormalization {
		path = cmp.Or(x.r.URL.EscapedPath(), "/")
	}
	switch {
	case len(path) > match.MaxPath:
		x.reject(http.StatusRequestURITooLong, fmt.Sprintf("a path may have %d bytes", match.MaxPath))
		return false
	case path[0] != '/' || x.r.URL.Opaque != "" || strings.Contains(path, "%00") || strings.ContainsAny(x.request.RawQuery, " #"):
		x.reject(http.StatusBadRequest, "the request's target is not a path with a query")
		return false
	}
	action := settings.PathWithEscapedSlashesAction
	hasEscapedSlash := action != "" && match.UnescapeSlashes(path) != path
	if hasEscapedSlash && action == entry.RejectRequest {
		x.reject(http.StatusBadRequest, "the mesh's settings allow no escaped slash in a path")
		return false
	}
	if hasEscapedSlash && (action == entry.UnescapeAndForward || action == entry.UnescapeAndRedirect) {
		path = match.UnescapeSlashes(path)
	}
	if !settings.InsecureDisablePathNormalization {
		path = match.Normalize(path)
	}
	if settings.MergeSlashes {
		path = match.MergeSlashes(path)
	}
	x.setPath(path)
	if hasEscapedSlash && action == entry.UnescapeAndRedirect {
		x.w.Header().Set("Location", "/"+strings.TrimLeft(x.url("").RequestURI(), "/")) // two slashes would name another host
		x.reject(http.StatusTemporaryRedirect, "the path has an escaped slash")
		return false
	}
	return true
}

func (x *exchange) setPath(path string) {
	x.path = path
	x.request.Path = match.Canonical(path)
}

func (x *exchange) url(host string) *url.URL {
	u := &url.URL{Scheme: "http", Host: host, Path: x.path, RawQuery: x.request.RawQuery, ForceQuery: x.r.URL.ForceQuery}
	if strings.Contains(x.path, "%") {
		u.Path, _ = url.PathUnescape(x.path) // its escapes are valid
	}
	u.RawPath = x.path
	return u
}

func (x *exchange) checkUnderscores() bool {
	action := x.plan.normalization.HeadersWithUnderscoresAction
	if action != entry.RejectRequest && action != entry.DropHeader {
		return true
	}
	before := len(x.request.Header)
	maps.DeleteFunc(x.request.Header, func(name string, _ []string) bool { return strings.Contains(name, "_") })
	if action == entry.RejectRequest && len(x.request.Header) < before {
		x.reject(http.StatusBadRequest, "the mesh's settings allow no underscore in a header's name")
		return false
	}
	return true
}

// dropHeader removes a header that the service must get only from the proxy, in each spelling that it might take for that.
func (x *exchange) dropHeader(name string) {
	for other := range x.request.Header {
		if len(other) == len(name) && strings.EqualFold(strings.ReplaceAll(other, "_", "-"), name) {
			delete(x.request.Header, other)
		}
	}
}

// rewrite replaces the part of the path that met a route's conditions: a prefix, or else all of it. If it returns false, it has answered the request.
func (x *exchange) rewrite(conditions *match.HTTP, replacement string) bool {
	var rest string
	if prefix := match.Canonical(conditions.PathPrefix); prefix != "" && strings.HasPrefix(x.path, prefix) {
		rest = x.path[len(prefix):]
	} else if prefix != "" {
		rest = x.request.Path[len(prefix):]
	}
	path := match.Canonical("/" + strings.TrimPrefix(replacement, "/"))
	if strings.HasPrefix(rest, "/") {
		path = strings.TrimSuffix(path, "/")
	}
	path += rest
	if match.RemoveDots(path) != path { // as from /static../secret
		x.reject(http.StatusBadRequest, "the rewritten path would lead out of its prefix")
		return false
	}
	x.setPath(path)
	return true
}

// change makes changes to the request's headers, and notes those for the response's. Either may be nil.
func (x *exchange) change(request, response *chain.HeaderChanges) {
	if response != nil {
		x.responseChanges = append(x.responseChanges, response)
	}
	if request == nil {
		return
	}
	request.Apply(x.request.Header, x.peer)
	x.request.Host = cmp.Or(x.request.Header.Get("Host"), x.request.Host)
	delete(x.request.Header, "Host")
}
