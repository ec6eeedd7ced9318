package ui_test

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"muster/internal/api/wire"
	"muster/internal/ui"
)

func TestTheBridgeAsksForTheTLSAndTheAddressThatTheOtherPortWould(t *testing.T) {
	const near, far = "127.0.0.1:1", "192.0.2.1:1"
	loopback, anywhere := []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:8500")}, []netip.AddrPort{netip.MustParseAddrPort("0.0.0.0:8501")}
	for _, c := range []struct {
		plain, secure []netip.AddrPort
		scheme, from  string
		crosses       bool
	}{
		{loopback, anywhere, "http", far, false},
		{loopback, anywhere, "http", near, true},
		{loopback, anywhere, "https", far, true},
		{anywhere, anywhere, "http", far, true},
		{nil, anywhere, "http", near, false},
		{loopback, nil, "http", far, false},
		{loopback, nil, "http", near, true},
		{nil, loopback, "https", far, false},
		{anywhere, nil, "http", far, true},
		{nil, nil, "https", near, false},
	} {
		crossed := false
		api := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { crossed = true })
		request := httptest.NewRequestWithContext(t.Context(), "GET", c.scheme+"://agent/ui/other/v1/kv/a", nil)
		request.RemoteAddr = c.from
		request.Header.Set("Authorization", "Bearer secret")
		ui.NewBridge(ui.Port{API: wire.Consul, Handler: api, Plain: c.plain, Secure: c.secure}, true).ServeHTTP(httptest.NewRecorder(), request)
		if crossed != c.crosses {
			t.Errorf("%s from %s, to plain %v and TLS %v: crossed is %v", c.scheme, c.from, c.plain, c.secure, crossed)
		}
	}
}
