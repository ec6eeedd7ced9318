package cli

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"muster/internal/cli/command"
)

func TestConnectProxyRefusesOptionsThatWouldDoNothing(t *testing.T) {
	for options, want := range map[string]string{
		"-sidecar-for=a -proxy-id=b":                     "exactly one",
		"-sidecar-for=a -upstream=db:1":                  "go with -service",
		"-sidecar-for=a -log-level=loud":                 "-log-level",
		"-service=a":                                     "needs -upstream or -listen",
		"-service=a -listen=:1":                          "go together",
		"-service=a -upstream=db:1 -register":            "-register needs -listen",
		"-service=a -upstream=db":                        "expected NAME:PORT",
		"-service=a -upstream=db:70000":                  "is not a port",
		"-service=a -upstream=db:1 -upstream=x.query::1": "two upstreams",
	} {
		var out strings.Builder
		code := commands("consul").Run(strings.Fields("connect proxy -http-addr=unix:///nowhere "+options), command.Terminal{Stdout: &out, Stderr: &out})
		if code != 1 || !strings.Contains(out.String(), want) {
			t.Errorf("%s: exit %d with %q, want %q", options, code, &out, want)
		}
	}
}

func FuzzParseUpstream(f *testing.F) {
	for _, seed := range []string{"db:1", "db.query:[::1]:80", "a.b.service:host:1", ":", "db::"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		u, err := parseUpstream(text)
		if err != nil {
			return
		}
		again, err := parseUpstream(u.DestinationName + ".service:" + net.JoinHostPort(u.LocalBindAddress, strconv.Itoa(u.LocalBindPort)))
		if err != nil || again.DestinationName != u.DestinationName || again.LocalBindAddress != u.LocalBindAddress || again.LocalBindPort != u.LocalBindPort {
			t.Errorf("%q gave %+v, and then %+v, %v", text, u, again, err)
		}
	})
}
