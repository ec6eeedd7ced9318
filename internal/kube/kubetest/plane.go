// Package kubetest runs a real Kubernetes control plane on loopback. It needs etcd and kube-apiserver on PATH.
// No kubelet joins it: a Node runs the pods that a test asks for.
package kubetest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/lib/kubeapi"
	"muster/internal/lib/tlsconf/tlstest"
)

// A Plane is a running API server.
type Plane struct {
	URL        string
	Port       int
	CA         []byte          // in PEM
	Admin      *kubeapi.Client // may do anything
	Kubeconfig string          // the file of the same identity
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func background(t testing.TB, argv ...string) {
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Stdout = agenttest.NewLog(t)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
}

// Start runs a control plane with RBAC until the test ends. It has no controllers, so a namespace has no default service account.
func Start(t testing.TB) *Plane {
	t.Helper()
	dir := t.TempDir()
	ports := agenttest.ReservePorts(t)
	ca := tlstest.NewCA(t)
	serving := ca.Trusting(ca.Issue("localhost"))
	signer := ca.Issue("signer")
	admin := rand.Text()
	p := &Plane{URL: "https://" + agenttest.Loopback(ports.HTTPS), Port: ports.HTTPS, Kubeconfig: filepath.Join(dir, "kubeconfig")}
	var err error
	p.CA, err = os.ReadFile(serving.CAFile)
	must(t, err)
	p.Admin = p.As(t, admin)
	must(t, os.WriteFile(filepath.Join(dir, "tokens"), []byte(admin+",admin,admin,system:masters\n"), 0o600))
	must(t, os.WriteFile(p.Kubeconfig, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}], "users": [{"name": "test", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`, p.URL, serving.CAFile, admin), 0o600))

	etcd := "http://" + agenttest.Loopback(ports.HTTP)
	peer := "http://" + agenttest.Loopback(ports.Cluster)
	background(t, "etcd", "--data-dir", filepath.Join(dir, "etcd"), "--unsafe-no-fsync", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	// A loopback address may be advertised only if it is never published as an endpoint.
	background(t, "kube-apiserver", "--etcd-servers", etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		fmt.Sprint("--secure-port=", p.Port), "--tls-cert-file", serving.CertFile, "--tls-private-key-file", serving.KeyFile, "--cert-dir", dir,
		"--token-auth-file", filepath.Join(dir, "tokens"), "--authorization-mode=RBAC", "--service-cluster-ip-range=10.96.0.0/16",
		"--enable-aggregator-routing", // or a webhook's Service would be dialled at its cluster IP, off this machine
		"--service-account-issuer", p.URL, "--service-account-key-file", signer.CertFile, "--service-account-signing-key-file", signer.KeyFile)
	agenttest.Eventually(t, "the API server", func() bool {
		return p.Admin.Get(t.Context(), "/readyz", nil) == nil && p.Admin.Get(t.Context(), "/api/v1/namespaces/default", nil) == nil
	})
	return p
}

// As returns a client with that bearer token.
func (p *Plane) As(t testing.TB, token string) *kubeapi.Client {
	client, err := kubeapi.New(p.URL, p.CA, func() (string, error) { return token, nil })
	must(t, err)
	return client
}

// Create posts an object, given as JSON, to a collection, and returns its metadata.
func (p *Plane) Create(t testing.TB, path, object string) kubeapi.Meta {
	t.Helper()
	var made struct{ Metadata kubeapi.Meta }
	must(t, p.Admin.Create(context.Background(), path, json.RawMessage(object), &made))
	return made.Metadata
}

// Token returns a service account's token, for the API server unless audiences are named. It is bound to pod, if that has a name.
func (p *Plane) Token(t testing.TB, namespace, account string, pod kubeapi.Meta, audiences ...string) string {
	t.Helper()
	spec := map[string]any{"audiences": audiences}
	if pod.Name != "" {
		spec["boundObjectRef"] = map[string]string{"apiVersion": "v1", "kind": "Pod", "name": pod.Name, "uid": pod.UID}
	}
	var reply struct{ Status struct{ Token string } }
	must(t, p.Admin.Create(context.Background(), "/api/v1/namespaces/"+namespace+"/serviceaccounts/"+account+"/token", map[string]any{"spec": spec}, &reply))
	return reply.Status.Token
}
