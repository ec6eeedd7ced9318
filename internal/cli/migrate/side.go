package migrate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/api/client"
	"muster/internal/api/wire"
	"muster/internal/auth/usage"
	"muster/internal/cli/command"
)

const (
	tokenVariable = "MUSTER_FROM_TOKEN"

	maxReply      = 1 << 30         // bytes of a reply that is held in memory; the largest is the list of all key names
	headerTimeout = 2 * time.Minute // for the source's reply to begin
)

type sourceFlags struct {
	address, tokenFile string
	tls                api.TLSConfig
}

func declareSource(f *command.Flags) *sourceFlags {
	s := new(sourceFlags)
	f.StringVar(&s.address, "from", "", "The source's `address`: host:port, http:// or https://")
	f.StringVar(&s.tokenFile, "from-token-file", "", "A `file` that holds the source's ACL token (the token itself may be in "+tokenVariable+")")
	f.StringVar(&s.tls.CAFile, "from-ca-file", "", "A `file` of CA certificates to trust for the source")
	f.StringVar(&s.tls.CertFile, "from-client-cert", "", "The `file` of a client certificate for the source")
	f.StringVar(&s.tls.KeyFile, "from-client-key", "", "The `file` of its key")
	f.StringVar(&s.tls.Address, "from-tls-server-name", "", "The `name` expected in the source's certificate")
	return s
}

// open returns the source. It ignores the usual environment variables, which describe the target.
func (s *sourceFlags) open(t command.Terminal, protocol wire.API) (*side, error) {
	secure := s.tls.CAFile+s.tls.CertFile+s.tls.KeyFile+s.tls.Address != ""
	address := s.address
	if !strings.Contains(address, "://") {
		scheme := "http://"
		if secure {
			scheme = "https://"
		}
		address = scheme + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.RawQuery != "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("-from needs the source's address: host:port, http://host:port or https://host:port")
	}
	if secure && base.Scheme == "http" {
		return nil, errors.New("the source's TLS options have no effect with http://: use https://")
	}
	token := os.Getenv(tokenVariable)
	if s.tokenFile != "" {
		if token, err = t.Document("@" + s.tokenFile); err != nil {
			return nil, fmt.Errorf("-from-token-file: %w", err)
		}
	}
	trust, err := api.SetupTLSConfig(&s.tls)
	if err != nil {
		return nil, fmt.Errorf("the source's TLS options: %w", err)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = trust
	transport.ResponseHeaderTimeout = headerTimeout
	transport.DisableCompression = true // it would cost the live cluster more than it saves
	return &side{
		name: "source",
		api: client.Client{
			API:   protocol,
			Base:  strings.TrimSuffix(address, "/"),
			Token: acl.Secret(strings.TrimSpace(token)),
			HTTP:  &http.Client{Transport: readOnly{transport, protocol}, CheckRedirect: command.CheckRedirect},
		},
	}, nil
}

// readOnly is the transport of every request to the source. It sends nothing but GET, and asks a Consul for consistent reads.
// Nomad's leader answers reads by default.
type readOnly struct {
	next http.RoundTripper
	api  wire.API
}

func (t readOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		return nil, fmt.Errorf("a migration only reads its source, so it does not send %s", request.Method)
	}
	if t.api == wire.Consul {
		query := request.URL.Query()
		query.Set("consistent", "")
		request = request.Clone(request.Context())
		request.URL.RawQuery = query.Encode()
	}
	return t.next.RoundTrip(request)
}

// A side is the source or the target.
type side struct {
	name string
	api  client.Client
}

// exchange hands the reply to read, if its status is 200. Errors leave out the path, which may hold a query's ID.
func (s *side) exchange(method, path string, body []byte, read func(*http.Response) error) error {
	response, err := s.api.Open(context.Background(), client.Request{Method: method, Path: path, Body: body})
	if err != nil {
		if inner, ok := errors.AsType[*url.Error](err); ok {
			err = inner.Err
		}
		return fmt.Errorf("reach the %s: %w", s.name, err)
	}
	defer response.Body.Close()
	defer func() { _, _ = io.CopyN(io.Discard, response.Body, 1<<20) }() // only so that the connection is used again
	switch {
	case response.Header.Get(wire.FilteredHeader) == "true" || response.Header.Get(wire.NomadFilteredHeader) == "true":
		err = errors.New("ACLs hid a part of the reply from this token")
	case response.StatusCode != http.StatusOK:
		err = client.ResponseErr(response)
	case read != nil:
		err = read(response)
	}
	if err != nil {
		return fmt.Errorf("the %s: %w", s.name, err)
	}
	return nil
}

// getJSON is a remoteacl.Getter. It keeps the digits of numbers in untyped values.
func (s *side) getJSON(path string, out any) (header http.Header, err error) {
	err = s.exchange(http.MethodGet, path, nil, func(r *http.Response) error {
		header = r.Header
		in := json.NewDecoder(io.LimitReader(r.Body, maxReply))
		in.UseNumber()
		return in.Decode(out)
	})
	return header, err
}

func get[T any](s *side, path string) (out T, err error) {
	_, err = s.getJSON(path, &out)
	return out, err
}

// getEach reads a list of stubs, and then each object in full. An object that is deleted in between is left out.
func getEach[T any](s *side, list string, pathOf func(stub T) string) ([]T, error) {
	stubs, err := get[[]T](s, list)
	var all []T
	for _, stub := range stubs {
		path := pathOf(stub)
		if path == "" { // the stub is all that there is
			all = append(all, stub)
		} else if one, err := get[T](s, path); err == nil {
			all = append(all, one)
		} else if !notFound(err) {
			return nil, err
		}
	}
	return all, err
}

func (s *side) needsToken() string {
	if s.name == "source" {
		return "the source needs a management token, in -from-token-file or " + tokenVariable
	}
	return "the target needs a management token"
}

// explainTokenError explains a failure to read the migration's own token.
func (s *side) explainTokenError(err error) error {
	if client.Status(err) == http.StatusForbidden {
		return fmt.Errorf("%s: %w", s.needsToken(), err)
	}
	return fmt.Errorf("read the token; check that the address is of the right API: %w", err)
}

func notFound(err error) bool { return client.Status(err) == http.StatusNotFound }

func (s *side) put(path string, body any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return s.exchange(http.MethodPut, path, text, nil)
}

// putFor is put for a route whose reply matters.
func putFor[T any](s *side, path string, body any) (out T, _ error) {
	text, err := json.Marshal(body)
	if err != nil {
		return out, err
	}
	err = s.exchange(http.MethodPut, path, text, func(r *http.Response) error { return json.NewDecoder(io.LimitReader(r.Body, maxReply)).Decode(&out) })
	return out, err
}

// refusal returns the target's message if err refuses just one object. Any other error ends the migration.
func refusal(err error) (message string, ok bool) {
	status, _ := errors.AsType[api.StatusError](err)
	ofObject := []int{http.StatusBadRequest, http.StatusNotFound, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusNotImplemented}
	return "the target refuses it: " + cmp.Or(status.Body, http.StatusText(status.Code)), slices.Contains(ofObject, status.Code)
}

// isForeign reports whether the agent is Consul or Nomad itself. One that does not show that it is Muster counts as such.
func (s *side) isForeign() bool {
	_, err := get[usage.Self](s, usage.Prefix+"self")
	return err != nil
}
