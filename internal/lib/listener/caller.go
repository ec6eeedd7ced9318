package listener

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
)

// FromLoopback reports whether a request's connection comes from a loopback address.
func FromLoopback(r *http.Request) bool {
	from, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && from.Addr().IsLoopback()
}

// Proxied reports whether a proxy says that it has passed the request on.
func Proxied(r *http.Request) bool {
	return slices.ContainsFunc([]string{"Forwarded", "X-Forwarded-For", "X-Real-Ip", "Via"}, func(name string) bool { return r.Header[name] != nil })
}

// Privileged reports whether a request comes from this machine, over loopback or a Unix socket, or with a verified client certificate.
func Privileged(r *http.Request) bool {
	_, bySocket := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	certified := r.TLS != nil && len(r.TLS.VerifiedChains) > 0
	return !Proxied(r) && (bySocket || certified || FromLoopback(r))
}
