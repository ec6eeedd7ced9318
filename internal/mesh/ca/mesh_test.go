package ca

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/route/routetest"
	"muster/internal/cluster"
)

const (
	root       = routetest.Root
	clusterID  = "11111111-2222-3333-4444-555555555555"
	webURI     = "spiffe://" + clusterID + ".consul/ns/default/dc/dc1/svc/web"
	leafPath   = "/v1/agent/connect/ca/leaf/"
	configPath = "/v1/connect/ca/configuration"
)

type fixture struct {
	*routetest.Server
	t  *testing.T
	ca *CA
}

// serve leaves out the leader task's loop, so that tests can move the clock themselves.
func serve(t *testing.T, before ...func(*routetest.Server) cluster.LeaderTask) fixture {
	s := routetest.New(t)
	ca := &CA{Server: s.Cluster, Enabled: true, Datacenter: routetest.Datacenter, ClusterID: clusterID, SignsAgents: true, Logger: s.Logger}
	var tasks []cluster.LeaderTask
	for _, task := range before {
		tasks = append(tasks, task(s))
	}
	follower := NewFollower(s.Link)
	leaves := NewLeaves(s.Link, follower, routetest.Datacenter, s.Logger)
	leaves.spread = 50 * time.Millisecond
	s.Serve(append(ca.Routes(), leaves.Route()), append(tasks, cluster.LeaderTask{Prepare: ca.LeaderTask().Prepare})...)
	ctx, stop := context.WithCancel(context.Background())
	var group sync.WaitGroup
	group.Go(func() { follower.Run(ctx) })
	t.Cleanup(func() {
		stop()
		group.Wait()
	})
	return fixture{s, t, ca}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f fixture) leaf(token, path string) (leaf api.LeafCert) {
	f.t.Helper()
	f.Do(token, "GET", leafPath+path, nil).Into(&leaf)
	return leaf
}

func (f fixture) configure(query string, config map[string]any) routetest.Response {
	f.t.Helper()
	return f.Do(root, "PUT", configPath+query, api.CAConfig{Provider: "consul", Config: config})
}

// A peer is what one proxy holds at one time.
type peer struct {
	pair  tls.Certificate
	roots *x509.CertPool
}

// peer has a new leaf, and the roots of the moment.
func (f fixture) peer() peer {
	f.t.Helper()
	leaf := f.leaf(f.Token(`service "web" { policy = "write" }`), "web")
	p := peer{must(tls.X509KeyPair([]byte(leaf.CertPEM), []byte(leaf.PrivateKeyPEM))), x509.NewCertPool()}
	p.roots.AppendCertsFromPEM([]byte(f.Do("", "GET", rootsPath+"?pem", nil).Want(200).Body))
	return p
}

// handshake runs mutual TLS over loopback.
func handshake(client, server peer) error {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	accepted := make(chan error, 1)
	go func() {
		conn := must(listener.Accept())
		defer conn.Close()
		accepted <- tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{server.pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: server.roots}).Handshake()
	}()
	conn, err := tls.Dial("tcp", listener.Addr().String(), &tls.Config{
		Certificates: []tls.Certificate{client.pair}, InsecureSkipVerify: true, // a leaf has no host name
		VerifyConnection: func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: client.roots, Intermediates: x509.NewCertPool()}
			for _, cert := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(cert)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		},
	})
	if err == nil {
		defer conn.Close()
	}
	return errors.Join(err, <-accepted)
}

func request(template *x509.CertificateRequest) signRequest {
	der := must(x509.CreateCertificateRequest(rand.Reader, template, must(newKey("ec", 0))))
	return signRequest{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))}
}

// keyBody returns the first line of a key's base64, which no reply may hold.
func keyBody(text string) string { return strings.Split(text, "\n")[1] }
