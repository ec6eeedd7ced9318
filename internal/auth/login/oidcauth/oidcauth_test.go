package oidcauth

import (
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"
)

func TestRedirectsMatchExactlyButForALoopbackPort(t *testing.T) {
	c := Config{RedirectURIs: []string{"http://localhost:4649/cb", "http://[::1]/cb", "https://muster.example:8501/ui/", "https://localhost:1/tls"}}
	for uri, want := range map[string]bool{
		"http://localhost:4649/cb": true, "http://localhost:5/cb": true, "http://localhost/cb": true, "http://[::1]:9/cb": true,
		"https://muster.example:8501/ui/": true, "https://muster.example:8502/ui/": false, "https://muster.example:8501/ui/x": false,
		"https://localhost:2/tls": false, "http://127.0.0.1:4649/cb": false, "http://localhost:5/cb?to=x": false, "http://localhost:5/CB": false,
		"http://localhost:5@other.example/cb": false, "http://localhost:5.other.example/cb": false, "http://localhost:5/cb#x": false, "": false,
	} {
		if got := c.AllowsRedirect(uri); got != want {
			t.Errorf("AllowsRedirect(%q) = %v, want %v", uri, got, want)
		}
	}
}

func FuzzAnAllowedRedirectStaysOnLoopback(f *testing.F) {
	f.Add("http://localhost:5/cb")
	f.Add("http://localhost:5@localhost:5/cb")
	c := Config{RedirectURIs: []string{"http://localhost:4649/cb"}}
	f.Fuzz(func(t *testing.T, uri string) {
		if !c.AllowsRedirect(uri) {
			return
		}
		at, err := url.Parse(uri)
		if err != nil || at.Hostname() != "localhost" || at.RequestURI() != "/cb" || at.User != nil {
			t.Errorf("%q is allowed", uri)
		}
	})
}

func TestAStateOpensForItsClientUntilItIsUsedOrExpires(t *testing.T) {
	s, now := NewSealer(), time.Now()
	begun, state, err := s.Begin(Login{Method: 7, RedirectURI: "http://localhost/cb"}, "mine", now)
	if err != nil {
		t.Fatal(err)
	}
	refused := func(s *Sealer, state, clientNonce string, at time.Time, why string) {
		t.Helper()
		if _, err := s.Open(state, clientNonce, at); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v, want %q", err, why)
		}
	}
	refused(s, state, "theirs", now, "ClientNonce")
	refused(s, state, "mine", now.Add(Lifetime), "within 10m")
	refused(s, "short", "mine", now, "not one that auth-url gave")
	refused(NewSealer(), state, "mine", now, "the leader has changed")
	if opened, err := s.Open(state, "mine", now); err != nil || opened != begun {
		t.Fatalf("Open = %+v, %v", opened, err)
	}
	if len(s.used) > 0 {
		t.Error("a login that no provider vouched for is remembered")
	}
	if first, second := s.Finish(begun, now), s.Finish(begun, now); first != nil || second == nil {
		t.Errorf("Finish gave %v, then %v", first, second)
	}
	refused(s, state, "mine", now, "has been used")
}

func TestFinishedLoginsAreBoundedAndForgotten(t *testing.T) {
	s, now := NewSealer(), time.Now()
	for i := range maxUsed {
		s.used[[32]byte{1, byte(i), byte(i >> 8)}] = now.Add(Lifetime).Unix()
	}
	if err := s.Finish(Login{}, now); !errors.Is(err, ErrBusy) {
		t.Errorf("past the limit: %v", err)
	}
	if err := s.Finish(Login{}, now.Add(2*Lifetime)); err != nil || len(s.used) != 1 {
		t.Errorf("later: %v, with %d remembered", err, len(s.used))
	}
}
