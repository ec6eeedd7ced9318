package kubetest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/lib/kubeapi"
)

type podObject struct {
	Metadata kubeapi.Meta
	Spec     struct {
		ServiceAccountName, Hostname, Subdomain string
		SecurityContext                         security
		InitContainers, Containers              []container
		Volumes                                 []volume
	}
	Status struct {
		PodIP      string
		Conditions []struct{ Type, Status string }
	}
}

type security struct{ RunAsUser, RunAsGroup, FSGroup uint32 }

type fieldRef struct{ FieldPath string }

type container struct {
	Name, Image, RestartPolicy string
	Command, Args              []string
	SecurityContext            security
	VolumeMounts               []struct {
		Name, MountPath string
		ReadOnly        bool
	}
	ReadinessProbe struct{ Exec struct{ Command []string } }
	Env            []struct {
		Name, Value string
		ValueFrom   *struct {
			FieldRef                      *fieldRef
			SecretKeyRef, ConfigMapKeyRef *struct{ Name, Key string }
		}
	}
}

// A pod that fixes no IDs gets ones like OpenShift's: any user, the root group, and a group for its volumes.
const assignedID = 1000680000

// A Pod is one that a Node has taken on.
type Pod struct {
	kubeapi.Meta
	IP string
	// Containers holds the latest process of each container that was started.
	Containers map[string]*Process

	t      testing.TB
	node   *Node
	object podObject
	dir    string
}

// Run admits an existing pod and starts its containers. Each plain init container must succeed first.
func (n *Node) Run(t testing.TB, namespace, name string) *Pod {
	t.Helper()
	p := n.Admit(t, namespace, name)
	for i, c := range p.containers() {
		argv := slices.Concat(c.Command, c.Args)
		if len(c.Command) > 0 && !strings.HasSuffix(argv[0], "muster") || len(argv) == 0 {
			continue // another image: the test plays its part
		}
		process := p.Start(c.Name)
		if i >= len(p.object.Spec.InitContainers) || c.RestartPolicy == "Always" {
			continue
		}
		if code := process.Wait(); code != 0 {
			t.Fatalf("init container %s of %s failed:\n%s", c.Name, name, process.Output())
		}
	}
	return p
}

// Admit binds an existing pod to the node, gives it an address and fills its volumes. It starts nothing.
func (n *Node) Admit(t testing.TB, namespace, name string) *Pod {
	t.Helper()
	p := &Pod{IP: n.nextAddress(), Containers: map[string]*Process{}, t: t, node: n}
	var err error
	p.dir, err = os.MkdirTemp(n.dir, "pod")
	must(t, err)
	must(t, n.Admin.Get(t.Context(), core(namespace, "pods", name), &p.object))
	p.Meta = p.object.Metadata
	n.Create(t, core(namespace, "pods", name, "binding"), fmt.Sprintf(`{"metadata": {"name": %q}, "target": {"name": %q}}`, name, NodeName))
	p.Refresh()
	p.SetReady(false)
	return p
}

// SetReady reports the pod as running, and as ready or not. The node runs no probe of its own accord.
func (p *Pod) SetReady(ready bool) {
	p.t.Helper()
	condition := "False"
	if ready {
		condition = "True"
	}
	status := fmt.Sprintf(`{"status": {"phase": "Running", "hostIP": "127.0.0.1", "podIP": %[1]q, "podIPs": [{"ip": %[1]q}], "conditions": [{"type": "Ready", "status": %q}]}}`,
		p.IP, condition)
	must(p.t, p.node.Admin.Patch(p.t.Context(), core(p.Namespace, "pods", p.Name, "status"), json.RawMessage(status), nil))
}

// Probe runs a container's readiness command once.
func (p *Pod) Probe(name string) bool {
	p.t.Helper()
	return p.Exec(name, p.container(name).ReadinessProbe.Exec.Command...).Wait() == 0
}

// Start runs a container's own command, with more arguments if any are given.
func (p *Pod) Start(name string, more ...string) *Process {
	p.t.Helper()
	p.Containers[name] = p.spawn(p.container(name), append(p.argv(name), more...), false)
	return p.Containers[name]
}

// StartUntilOutput is Start, but the process is killed as it first writes to standard output, before it can do more.
func (p *Pod) StartUntilOutput(name string) *Process {
	p.t.Helper()
	return p.spawn(p.container(name), p.argv(name), true)
}

// Exec runs another command in a container, as kubectl exec does.
func (p *Pod) Exec(name string, argv ...string) *Process {
	p.t.Helper()
	return p.spawn(p.container(name), argv, false)
}

// Delete stops the containers and removes the pod. Its claims stay.
func (p *Pod) Delete() {
	p.t.Helper()
	for _, process := range p.Containers {
		process.Stop()
	}
	must(p.t, p.node.Admin.Delete(context.Background(), core(p.Namespace, "pods", p.Name+"?gracePeriodSeconds=0")))
}

func (p *Pod) containers() []container {
	return slices.Concat(p.object.Spec.InitContainers, p.object.Spec.Containers)
}

func (p *Pod) container(name string) container {
	p.t.Helper()
	i := slices.IndexFunc(p.containers(), func(c container) bool { return c.Name == name })
	if i < 0 {
		p.t.Fatalf("pod %s has no container %q", p.Name, name)
	}
	return p.containers()[i]
}

func (p *Pod) ids(c container) security {
	pod := p.object.Spec.SecurityContext
	own := c.SecurityContext
	return security{cmp.Or(own.RunAsUser, pod.RunAsUser, assignedID), cmp.Or(own.RunAsGroup, pod.RunAsGroup), cmp.Or(pod.FSGroup, assignedID)}
}

func (p *Pod) argv(name string) []string {
	c := p.container(name)
	if len(c.Command) == 0 {
		c.Command = []string{"muster"} // the image's entry point
	}
	argv := slices.Concat(c.Command, c.Args)
	env := p.environment(c)
	for i, arg := range argv {
		argv[i] = strings.ReplaceAll(expand(arg, env), "0.0.0.0", p.IP)
	}
	return argv
}

var reference = regexp.MustCompile(`\$\$|\$\(\w+\)`)

func expand(text string, env map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(found string) string {
		if found == "$$" {
			return "$"
		}
		if value, ok := env[strings.Trim(found, "$()")]; ok {
			return value
		}
		return found
	})
}

func (p *Pod) environment(c container) map[string]string {
	env := map[string]string{
		"PATH":                    "/bin",
		"HOSTNAME":                p.Name,
		"KUBERNETES_SERVICE_HOST": "127.0.0.1",
		"KUBERNETES_SERVICE_PORT": fmt.Sprint(p.node.Port),
	}
	for _, variable := range c.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
			env[variable.Name] = expand(variable.Value, env)
		case from.FieldRef != nil:
			env[variable.Name] = p.field(*from.FieldRef)
		case from.SecretKeyRef != nil:
			env[variable.Name] = string(p.data("secrets", from.SecretKeyRef.Name)[from.SecretKeyRef.Key])
		case from.ConfigMapKeyRef != nil:
			env[variable.Name] = string(p.data("configmaps", from.ConfigMapKeyRef.Name)[from.ConfigMapKeyRef.Key])
		default:
			p.t.Fatalf("the node cannot fill the variable %s", variable.Name)
		}
	}
	return env
}

func (p *Pod) field(ref fieldRef) string {
	path, key, _ := strings.Cut(strings.TrimSuffix(ref.FieldPath, "']"), "['")
	value, known := map[string]string{
		"metadata.name": p.Name, "metadata.namespace": p.Namespace, "metadata.uid": p.UID,
		"metadata.labels": p.Labels[key], "metadata.annotations": p.Annotations[key],
		"spec.nodeName": NodeName, "spec.serviceAccountName": p.object.Spec.ServiceAccountName, "status.podIP": p.IP, "status.hostIP": "127.0.0.1",
	}[path]
	if !known {
		p.t.Fatalf("the node does not know the field %s", ref.FieldPath)
	}
	return value
}
