// Package browserlogin is a command's part in an OIDC login: it opens a browser, and takes the provider's callback on a port of its own.
package browserlogin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/pkg/browser"

	"muster/internal/auth/login/oidcauth"
	"muster/internal/cli/command"
)

const callbackPath = "/oidc/callback"

// A Login holds what the two calls to the agent need. Begin gets its first two fields, and Finish all.
type Login struct {
	RedirectURI, ClientNonce string
	State, Code, Iss         string
}

// A Flow is one API's way to log in.
type Flow struct {
	Listen     string // host:port for the callback
	ListenFlag string // the flag that sets Listen
	Begin      func(Login) (authURL string, _ error)
	Finish     func(Login) error
}

// Run returns once the login has ended, has expired or is interrupted.
func (f Flow) Run(t command.Terminal) error {
	listener, err := net.Listen("tcp", f.Listen)
	if err != nil {
		return fmt.Errorf("listen for the provider's callback: %w; -%s chooses another address", err, f.ListenFlag)
	}
	defer listener.Close()
	host, _, _ := net.SplitHostPort(f.Listen) // Listen has checked it
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	login := Login{RedirectURI: "http://" + net.JoinHostPort(host, port) + callbackPath, ClientNonce: rand.Text()}
	authURL, err := f.Begin(login)
	if err != nil {
		return err
	}
	parsed, err := url.Parse(authURL)
	if err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" { // a desktop would open any kind of URL
		return errors.New("the agent's AuthURL is not a web address")
	}
	login.State = parsed.Query().Get("state")

	ended := make(chan error, 1)
	server := &http.Server{Handler: f.handler(login, ended), ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }()
	defer func() {
		// The page gets a moment to reach the browser, which may also hold an unused connection open.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = server.Shutdown(ctx)
	}()
	interrupted, stop := command.UntilInterrupted()
	defer stop()

	t.Warnf("Sign in with your browser. If none opens, go to:\n\n    %s\n", authURL)
	browser.Stdout, browser.Stderr = nil, nil
	go func() { _ = browser.OpenURL(authURL) }() // it may last as long as the browser does
	select {
	case err := <-ended:
		return err
	case <-interrupted.Done():
		return errors.New("interrupted")
	case <-time.After(oidcauth.Lifetime):
		return fmt.Errorf("no callback came within %s", oidcauth.Lifetime)
	}
}

// handler finishes the login at the first callback that has its state. Any page can send the browser here, so other requests change nothing.
func (f Flow) handler(login Login, ended chan<- error) http.Handler {
	var once sync.Once
	var outcome error
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if r.URL.Path != callbackPath || query.Get("state") != login.State {
			http.Error(w, "This is not the login that the terminal is waiting for.", http.StatusNotFound)
			return
		}
		once.Do(func() {
			outcome = f.finish(login, query)
			ended <- outcome
		})
		if outcome != nil {
			http.Error(w, "The login failed. The terminal says why.", http.StatusForbidden)
			return
		}
		fmt.Fprintln(w, "You are logged in. Close this page, and go back to the terminal.")
	})
}

func (f Flow) finish(login Login, query url.Values) error {
	if query.Has("error") {
		return fmt.Errorf("the provider refused: %.100q %.500q", query.Get("error"), query.Get("error_description"))
	}
	login.Code = query.Get("code")
	login.Iss = query.Get("iss")
	return f.Finish(login)
}
