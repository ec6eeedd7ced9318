package kubetest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"muster/internal/lib/kubeapi"
)

// NodeName is the node of every pod that a Node runs.
const NodeName = "node-1"

// A Node stands in for a kubelet, the workload controllers and cluster DNS. It runs the containers whose
// command is muster as processes of this machine, each as its pod's user in a read-only root that holds
// only the binary and the pod's volumes. It needs root.
//
// The pods share the machine's loopback interface. Each has an address of its own there, for which
// "localhost" and the 0.0.0.0 in its arguments stand. A Service's name leads straight to its pods, so
// a port must equal its targetPort.
type Node struct {
	*Plane
	binary, dir string
	subnet      string            // as "127.N."
	images      map[string]string // the binaries of other images

	mu        sync.Mutex
	addresses int
}

// NewNode returns a node whose image holds binary, which must be static.
func NewNode(t testing.TB, plane *Plane, binary string) *Node {
	n := &Node{Plane: plane, binary: binary, dir: t.TempDir(), images: map[string]string{}}
	// Holding the name server's port reserves the subnet against other tests.
	var socket net.PacketConn
	var err error
	for range 20 {
		n.subnet = fmt.Sprintf("127.%d.", 100+rand.IntN(150))
		if socket, err = net.ListenPacket("udp", n.subnet+"0.53:53"); err == nil {
			break
		}
	}
	must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() { _ = dns.ActivateAndServe(nil, socket, dns.HandlerFunc(n.resolve)) })
	t.Cleanup(func() {
		socket.Close()
		serving.Wait()
	})
	return n
}

// AddImage gives the containers that name an image another binary. Call it before any pod starts.
func (n *Node) AddImage(name, binary string) { n.images[name] = binary }

func (n *Node) nextAddress() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.addresses++
	return fmt.Sprintf("%s%d.%d", n.subnet, 1+n.addresses/250, 1+n.addresses%250)
}

// Namespace makes a namespace that enforces Pod Security "restricted", with what the controllers would add to it.
func (n *Node) Namespace(t testing.TB, name string) {
	t.Helper()
	n.Create(t, "/api/v1/namespaces", fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`, name))
	n.Create(t, core(name, "serviceaccounts"), `{"metadata": {"name": "default"}}`)
	n.Create(t, core(name, "configmaps"), fmt.Sprintf(`{"metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": %q}}`, n.CA))
}

// DropClaims deletes the data in a namespace's PersistentVolumeClaims.
func (n *Node) DropClaims(t testing.TB, namespace string) {
	must(t, os.RemoveAll(filepath.Join(n.dir, "claims", namespace)))
}

func core(namespace string, rest ...string) string {
	return "/api/v1/namespaces/" + namespace + "/" + strings.Join(rest, "/")
}

type template struct {
	Metadata kubeapi.Meta               `json:"metadata"`
	Spec     map[string]json.RawMessage `json:"spec"`
}

// NewPod creates the pod that a workload's controller would, and returns its name. kind is "statefulsets",
// "deployments", "jobs" or "cronjobs"; ordinal counts only for the first.
func (n *Node) NewPod(t testing.TB, namespace, kind, name string, ordinal int) string {
	t.Helper()
	var workload struct {
		Spec struct {
			Template             template
			JobTemplate          struct{ Spec struct{ Template template } }
			ServiceName          string
			VolumeClaimTemplates []struct{ Metadata kubeapi.Meta }
		}
	}
	group := "apps"
	if strings.HasSuffix(kind, "jobs") {
		group = "batch"
	}
	must(t, n.Admin.Get(t.Context(), fmt.Sprintf("/apis/%s/v1/namespaces/%s/%s/%s", group, namespace, kind, name), &workload))
	pod := workload.Spec.Template
	if kind == "cronjobs" {
		pod = workload.Spec.JobTemplate.Spec.Template
	}
	pod.Metadata.GenerateName = name + "-"
	if kind == "statefulsets" {
		pod.Metadata.Name = fmt.Sprint(name, "-", ordinal)
		pod.Spec["hostname"] = fmt.Appendf(nil, "%q", pod.Metadata.Name)
		pod.Spec["subdomain"] = fmt.Appendf(nil, "%q", workload.Spec.ServiceName)
		var volumes []json.RawMessage
		must(t, json.Unmarshal(pod.Spec["volumes"], &volumes))
		for _, claim := range workload.Spec.VolumeClaimTemplates {
			volumes = append(volumes, fmt.Appendf(nil, `{"name": "%[1]s", "persistentVolumeClaim": {"claimName": "%[1]s-%[2]s"}}`, claim.Metadata.Name, pod.Metadata.Name))
		}
		var err error
		pod.Spec["volumes"], err = json.Marshal(volumes)
		must(t, err)
	}
	var made struct{ Metadata kubeapi.Meta }
	must(t, n.Admin.Create(t.Context(), core(namespace, "pods"), pod, &made))
	return made.Metadata.Name
}
