package command

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strings"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/api/client"
)

// A NomadClient is a command's connection to an agent that serves Nomad's API.
type NomadClient struct {
	*nomad.Client
	// Sockets is for WebSockets, which the library opens only over a bare transport.
	Sockets *nomad.Client
	Config  *nomad.Config

	explainer *explainer
}

// Endpoint returns a raw client with the same settings.
func (c *NomadClient) Endpoint() client.Client {
	raw := client.ForNomad(c.Config)
	raw.MaxReply = maxInput
	return raw
}

// Warn prints the warning that Hidden.Note kept back, if ACLs hid anything.
func (c *NomadClient) Warn(h Hidden) { c.explainer.warnFiltered(h) }

func declareNomad(f *Flags) func(*Call) error {
	config := nomad.DefaultConfig()
	trust := config.TLSConfig
	f.override(&config.Address, "address", "The agent's `URL`: http://, https:// or unix:// (NOMAD_ADDR; default http://127.0.0.1:4646)")
	f.override(&config.SecretID, "token", "The ACL token's `secret` (NOMAD_TOKEN)")
	f.override(&config.Namespace, "namespace", "The namespace's `name`, or * for all where a command lists or searches (NOMAD_NAMESPACE)")
	f.override(&config.Region, "region", "The region's `name` (NOMAD_REGION; default: the agent's)")
	f.override(&trust.CACert, "ca-cert", "A `file` of CA certificates to trust (NOMAD_CACERT)")
	f.override(&trust.CAPath, "ca-path", "A `directory` of CA certificates to trust (NOMAD_CAPATH)")
	f.override(&trust.ClientCert, "client-cert", "The client certificate's `file` (NOMAD_CLIENT_CERT)")
	f.override(&trust.ClientKey, "client-key", "The client key's `file` (NOMAD_CLIENT_KEY)")
	f.override(&trust.TLSServerName, "tls-server-name", "The `name` expected in the agent's certificate (NOMAD_TLS_SERVER_NAME)")
	f.BoolVar(&trust.Insecure, "tls-skip-verify", trust.Insecure, "Trust any certificate (NOMAD_SKIP_VERIFY)")
	f.Bool("no-color", false, "Print no colours, which is also the default")
	return func(call *Call) (err error) {
		if config.SecretID == "" && call.sharesToken() {
			if config.SecretID, err = (&connection{config: consul.DefaultConfig()}).secret(call); err != nil {
				return err
			}
		}
		if call.Program != "nomad" {
			call.Program += " nomad" // so that a command which we suggest reaches the same API
		}
		if call.Nomad, err = openNomad(config, call); err != nil {
			return Failf("Error connecting to Nomad agent: %v", err)
		}
		return nil
	}
}

func openNomad(config *nomad.Config, call *Call) (*NomadClient, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{}, TLSHandshakeTimeout: 10 * time.Second}
	if socket, ok := strings.CutPrefix(config.Address, "unix://"); ok {
		config.Address = "http://localhost"
		transport.Proxy = nil
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialSocket(ctx, socket)
		}
	} else if !strings.Contains(config.Address, "://") {
		return nil, errors.New("the address must start with http://, https:// or unix://")
	}
	config.HttpClient = &http.Client{Transport: transport, CheckRedirect: CheckRedirect}
	if err := nomad.ConfigureTLS(config.HttpClient, config.TLSConfig); err != nil {
		return nil, err
	}
	sockets, err := nomad.NewClient(config)
	if err != nil {
		return nil, err
	}
	e := &explainer{next: unzipping{transport}, terminal: call.Terminal, program: call.Program}
	config.HttpClient = &http.Client{Transport: e, CheckRedirect: CheckRedirect}
	official, err := nomad.NewClient(config)
	return &NomadClient{Client: official, Sockets: sockets, Config: config, explainer: e}, err
}

// unzipping leaves compression to the transport, so that the explainer reads plain text.
type unzipping struct{ *http.Transport }

func (u unzipping) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Del("Accept-Encoding")
	return u.Transport.RoundTrip(request)
}
