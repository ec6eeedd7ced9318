package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"muster/internal/consul/catalog"
)

const (
	userAgent      = "Consul Health Check" // operators filter their access logs on it
	maxHeaderBytes = 256 << 10
)

// WithTLS returns a copy whose probes start from base's certificate and CA, unless base is nil.
func (d *Definition) WithTLS(base func() *tls.Config) *Definition {
	own := *d
	own.baseTLS = base
	return &own
}

func (d *Definition) tlsConfig() *tls.Config {
	c := new(tls.Config)
	if d.baseTLS != nil {
		c = d.baseTLS()
	}
	c.ServerName = cmp.Or(d.TLSServerName, c.ServerName)
	c.InsecureSkipVerify = d.TLSSkipVerify
	return c
}

// noBootstrap keeps a check from fetching the first management token. The agent would
// grant that to a probe over loopback, and show it to the remote caller who registered the check.
type noBootstrap struct{ http.RoundTripper }

func (t noBootstrap) RoundTrip(request *http.Request) (*http.Response, error) {
	if strings.Contains(request.URL.Path, "/v1/acl/bootstrap") {
		return nil, errors.New("a check may not bootstrap ACLs")
	}
	return t.RoundTripper.RoundTrip(request)
}

func (d *Definition) probeHTTP(ctx context.Context, outputSize int) Result {
	request, err := http.NewRequestWithContext(ctx, d.Method, d.HTTP, strings.NewReader(d.Body.Reveal()))
	if err != nil {
		return Failure("The URL or method is not valid")
	}
	request.Header = http.Header{"User-Agent": {userAgent}, "Accept": {"text/plain, text/*, */*"}}
	for name, values := range d.Header {
		request.Header.Del(name)
		for _, value := range values {
			request.Header.Add(name, value.Reveal())
		}
	}
	request.Host = request.Header.Get("Host")
	client := http.Client{Transport: noBootstrap{&http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: d.tlsConfig(), ForceAttemptHTTP2: true,
		DisableKeepAlives: true, MaxResponseHeaderBytes: maxHeaderBytes,
	}}}
	if d.DisableRedirects {
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	// Whoever may read the service reads the output, and a query string may hold a key.
	shown := *request.URL
	shown.User = nil
	shown.RawQuery = ""
	what := fmt.Sprintf("HTTP %s %s", request.Method, &shown)
	response, err := client.Do(request)
	if err != nil {
		return Failure("%s: %v", what, errors.Unwrap(err)) // the wrapper quotes the whole URL
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, int64(outputSize))) // the status alone decides
	result := Failure("%s: %s Output: %s", what, response.Status, body)
	switch {
	case response.StatusCode/100 == 2:
		result.Status = catalog.Passing
	case response.StatusCode == http.StatusTooManyRequests:
		result.Status = catalog.Warning
	}
	return result
}

func (d *Definition) probeTCP(ctx context.Context) Result {
	dial := new(net.Dialer).DialContext
	if d.TCPUseTLS {
		dial = (&tls.Dialer{Config: d.tlsConfig()}).DialContext
	}
	conn, err := dial(ctx, "tcp", d.TCP)
	if err != nil {
		return Failure("TCP connect %s: %v", d.TCP, err)
	}
	_ = conn.Close()
	return Result{catalog.Passing, fmt.Sprintf("TCP connect %s: Success", d.TCP)}
}

// probeUDP passes on a reply or on silence: only an error from the network shows that nothing listens.
func (d *Definition) probeUDP(ctx context.Context) Result {
	conn, err := new(net.Dialer).DialContext(ctx, "udp", d.UDP)
	if err != nil {
		return Failure("UDP connect %s: %v", d.UDP, err)
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	_, err = conn.Write([]byte(userAgent))
	if err == nil {
		_, err = conn.Read(make([]byte, 64<<10))
	}
	if err != nil && !errors.Is(err, net.ErrClosed) {
		return Failure("UDP connect %s: %v", d.UDP, err)
	}
	return Result{catalog.Passing, fmt.Sprintf("UDP connect %s: Success", d.UDP)}
}

func (d *Definition) probeGRPC(ctx context.Context) Result {
	address, service, _ := strings.Cut(d.GRPC, "/")
	security := insecure.NewCredentials()
	if d.GRPCUseTLS {
		security = credentials.NewTLS(d.tlsConfig())
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(security), grpc.WithUserAgent(userAgent))
	if err != nil {
		return Failure("gRPC check %s: %v", d.GRPC, err)
	}
	defer conn.Close()
	reply, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: service})
	switch {
	case err != nil:
		return Failure("gRPC check %s: %v", d.GRPC, err)
	case reply.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING:
		return Failure("gRPC check %s: %s", d.GRPC, reply.GetStatus())
	}
	return Result{catalog.Passing, fmt.Sprintf("gRPC check %s: success", d.GRPC)}
}
