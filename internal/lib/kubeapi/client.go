// Package kubeapi is a small client of the Kubernetes API. Callers declare the fields that they use.
// The official client would add more to every agent's memory than all of its state takes.
package kubeapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// AccountDir is where a pod finds its service account's token, ca.crt and namespace.
const AccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

const (
	requestTimeout = 30 * time.Second // for any request but a watch
	maxReplyBytes  = 256 << 20
)

// Meta is the metadata of any object.
type Meta struct {
	Name              string            `json:"name,omitempty"`
	GenerateName      string            `json:"generateName,omitempty"`
	Namespace         string            `json:"namespace,omitempty"`
	UID               string            `json:"uid,omitempty"`
	ResourceVersion   string            `json:"resourceVersion,omitempty"`
	CreationTimestamp time.Time         `json:"creationTimestamp,omitzero"`
	DeletionTimestamp *time.Time        `json:"deletionTimestamp,omitempty"`
	Labels            map[string]string `json:"labels,omitempty"`
	Annotations       map[string]string `json:"annotations,omitempty"`
}

// An Error is the API server's refusal.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string {
	return fmt.Sprintf("Kubernetes answered %d: %.1000s", e.Code, e.Message)
}

// Code returns the HTTP status of an *Error, or 0. An object that is absent gives 404; one that
// exists already, or has changed since its ResourceVersion, 409.
func Code(err error) int {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return 0
}

// A Client talks to one API server. Paths start with /api or /apis, and may have a query.
type Client struct {
	host  string
	token func() (string, error)
	http  *http.Client
}

// New returns a client of the server at an https URL. With no caPEM it trusts the system's authorities.
func New(host string, caPEM []byte, token func() (string, error)) (*Client, error) {
	if at, err := url.Parse(host); err != nil || at.Scheme != "https" || at.Host == "" || at.User != nil {
		return nil, errors.New("the API server's address must be an https:// URL")
	}
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(caPEM) > 0 {
		secure.RootCAs = x509.NewCertPool()
		if !secure.RootCAs.AppendCertsFromPEM(caPEM) {
			return nil, errors.New("the API server's CA holds no certificate in PEM")
		}
	}
	transport := &http.Transport{
		TLSClientConfig:       secure,
		ForceAttemptHTTP2:     true,
		IdleConnTimeout:       time.Minute,
		ResponseHeaderTimeout: requestTimeout,
		DialContext:           (&net.Dialer{Timeout: requestTimeout}).DialContext,
		TLSHandshakeTimeout:   requestTimeout,
		HTTP2:                 &http.HTTP2Config{SendPingTimeout: requestTimeout},
	}
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	web := &http.Client{Transport: transport, CheckRedirect: noRedirect}
	return &Client{host: strings.TrimSuffix(host, "/"), token: token, http: web}, nil
}

// InCluster returns the client of the pod that this process runs in.
func InCluster() (*Client, error) {
	host := os.Getenv("KUBERNETES_SERVICE_HOST")
	port := os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, errors.New("this process does not run in a Kubernetes pod: KUBERNETES_SERVICE_HOST or _PORT is not set")
	}
	ca, err := os.ReadFile(filepath.Join(AccountDir, "ca.crt"))
	if err != nil {
		return nil, fmt.Errorf("the pod has no service account: %w", err)
	}
	return New("https://"+net.JoinHostPort(host, port), ca, func() (string, error) { // The token is read each time, since the kubelet renews it.
		token, err := os.ReadFile(filepath.Join(AccountDir, "token"))
		return string(token), err
	})
}

// Get reads an object or a list. In this and the next calls, out may be nil.
func (c *Client) Get(ctx context.Context, path string, out any) error {
	return c.do(ctx, http.MethodGet, path, nil, out)
}

// Create posts an object to a collection.
func (c *Client) Create(ctx context.Context, path string, object, out any) error {
	return c.do(ctx, http.MethodPost, path, object, out)
}

// Update replaces an object, if it still has the ResourceVersion that it names.
func (c *Client) Update(ctx context.Context, path string, object, out any) error {
	return c.do(ctx, http.MethodPut, path, object, out)
}

// Patch sends a strategic merge patch, which is conditional if it names a ResourceVersion.
func (c *Client) Patch(ctx context.Context, path string, patch, out any) error {
	return c.do(ctx, http.MethodPatch, path, patch, out)
}

// Delete removes an object.
func (c *Client) Delete(ctx context.Context, path string) error {
	return c.do(ctx, http.MethodDelete, path, nil, nil)
}

func (c *Client) do(ctx context.Context, method, path string, body, out any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := c.open(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer reply.Close()
	if out == nil {
		return nil
	}
	return json.NewDecoder(io.LimitReader(reply, maxReplyBytes)).Decode(out)
}

func (c *Client) open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	var encoded []byte
	token, err := c.token()
	if err == nil && body != nil {
		encoded, err = json.Marshal(body)
	}
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, c.host+path, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{
		"Authorization": {"Bearer " + strings.TrimSpace(token)},
		"Accept":        {"application/json"},
		"Content-Type":  {"application/json"},
		"User-Agent":    {"muster"},
	}
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	reply, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode < http.StatusMultipleChoices {
		return reply.Body, nil
	}
	defer reply.Body.Close()
	refusal := &Error{Message: reply.Status}
	_ = json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(refusal) // a proxy's error has only its status
	refusal.Code = reply.StatusCode
	return nil, refusal
}
