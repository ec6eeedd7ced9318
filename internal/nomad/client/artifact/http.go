package artifact

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	"muster/internal/nomad/jobspec"
)

const maxRedirects = 10

func (f Fetcher) fromHTTP(ctx context.Context, a jobspec.Artifact, u *unpacker) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.URL.String(), nil)
	if err != nil {
		return err
	}
	for name, value := range a.Headers {
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host") // net/http does not send that one from Header
	client := newClient(f.Insecure)
	defer client.CloseIdleConnections()
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return statusError{status: reply.StatusCode}
	}
	return f.install(a, reply.Body, u)
}

// A statusError is an answer other than 200.
type statusError struct {
	status int
	detail string
}

func (e statusError) Error() string {
	return fmt.Sprintf("the server answered %d%s", e.status, e.detail)
}

// newClient returns a client for one artifact. The caller closes its idle connections.
func newClient(insecure bool) *http.Client {
	return &http.Client{CheckRedirect: checkRedirect, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute, DisableCompression: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: insecure},
	}}
}

// checkRedirect sends a request's headers, which may be credentials, only to the server that the job named.
func checkRedirect(next *http.Request, via []*http.Request) error {
	first := via[0].URL
	switch {
	case len(via) > maxRedirects:
		return fmt.Errorf("it was redirected more than %d times", maxRedirects)
	case first.Scheme == "https" && next.URL.Scheme != "https":
		return errors.New("it was redirected from https to plain http")
	case next.URL.Host != first.Host:
		clear(next.Header)
	}
	return nil
}
