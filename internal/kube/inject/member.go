package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"muster/internal/consul/catalog"
)

const (
	// ProxyPort is where a pod's proxy takes connections from the mesh.
	ProxyPort = 20000
	// GatewayPort is where a gateway's pod accepts connections once it is ready, whatever its listeners.
	GatewayPort = 21000
	// ProxySuffix turns a service's name into its sidecars'.
	ProxySuffix = "-sidecar-proxy"

	sidecarName = "muster-proxy"

	argService   = "-service="
	argPort      = "-service-port="
	argUpstreams = "-upstreams="
)

// A Member is a pod's part in the mesh.
type Member struct {
	Service   string
	Port      int // 0 for a pod that only makes connections
	Upstreams []Upstream
}

// readMember works out a new pod's service, port and upstreams from its annotations.
func readMember(pod *Pod) (m Member, err error) {
	a := Annotations(pod.Meta.Annotations)
	if len(pod.Spec.Containers) == 0 {
		return m, errors.New("the pod has no containers")
	}
	m.Service = a.Get(keyService)
	if strings.Contains(m.Service+a.Get(keyPort), ",") {
		return m, fmt.Errorf("annotations %s%s and %s: a pod is one service with one port; run the others in pods of their own", Prefix, keyService, keyPort)
	}
	if m.Service == "" && account(pod) != "default" {
		m.Service = account(pod)
	} else if m.Service == "" {
		m.Service = pod.Spec.Containers[0].Name
	}
	if text := a.Get(keyPort); text != "" {
		if m.Port, err = pod.Port(text); err != nil {
			return m, Invalid(keyPort, err)
		}
	} else if first := tcpPorts(pod.Spec.Containers[:1]); first != nil {
		m.Port = first[0]
	}
	if m.Upstreams, err = ParseUpstreams(a.Get(keyUpstreams)); err != nil {
		return m, Invalid(keyUpstreams, err)
	}
	used := append(tcpPorts(slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)), m.Port)
	if slices.Contains(used, ProxyPort) {
		return m, fmt.Errorf("the pod uses port %d, which is the proxy's", ProxyPort)
	}
	for _, u := range m.Upstreams {
		if u.Port == ProxyPort || slices.Contains(used, u.Port) {
			return m, Invalid(keyUpstreams, fmt.Errorf("upstream %q: the pod or its proxy already listens on port %d; pick another", u, u.Port))
		}
	}
	return m, nil
}

func account(pod *Pod) string { return cmp.Or(pod.Spec.ServiceAccountName, "default") }

// CheckServiceName refuses a name that nothing in Kubernetes may register under.
func CheckServiceName(name string) error {
	switch folded := strings.ToLower(name); {
	case folded == catalog.ServerService:
		return fmt.Errorf("the name %q is the servers' own", name)
	case strings.HasSuffix(folded, ProxySuffix):
		return fmt.Errorf("the name %.64q ends in %s, which is kept for proxies", name, ProxySuffix)
	}
	return checkName(name)
}

// CheckClaim refuses a service name that the pod has no right to. With ACLs, that is any but its service account's.
func (m Member) CheckClaim(pod *Pod, acls bool) error {
	if err := CheckServiceName(m.Service); err != nil {
		return Invalid(keyService, err)
	}
	if acls && account(pod) == "default" {
		return fmt.Errorf(`the pod runs under the service account "default", which with ACLs stands for no service: `+
			"create a service account named after the service (%q) and set serviceAccountName", m.Service)
	}
	if acls && m.Service != account(pod) {
		return Invalid(keyService, fmt.Errorf("the service %q differs from the pod's service account %q, and with ACLs a pod's token "+
			"may act only as the service that its account is named after: give both the same name", m.Service, account(pod)))
	}
	return nil
}

// args returns the options that tell `muster kube proxy` about m.
func (m Member) args() []string {
	args := []string{argService + m.Service}
	if m.Port != 0 {
		args = append(args, argPort+strconv.Itoa(m.Port))
	}
	if len(m.Upstreams) > 0 {
		items := make([]string, len(m.Upstreams))
		for i, u := range m.Upstreams {
			items[i] = u.String()
		}
		args = append(args, argUpstreams+strings.Join(items, ","))
	}
	return args
}

func (p *Pod) sidecarIndex() int {
	return slices.IndexFunc(p.Spec.InitContainers, func(c Container) bool { return c.Name == sidecarName })
}

// Injected returns what the pod's sidecar runs as, or nil if it has none. It reads the sidecar's arguments, which
// unlike annotations cannot be edited. Whoever made the pod may have written them, so they still need CheckClaim.
func Injected(pod *Pod) (*Member, error) {
	i := pod.sidecarIndex()
	if i < 0 {
		return nil, nil
	}
	var m Member
	var err error
	for _, arg := range pod.Spec.InitContainers[i].Args {
		if text, ok := strings.CutPrefix(arg, argService); ok {
			m.Service = text
		} else if text, ok := strings.CutPrefix(arg, argPort); ok {
			m.Port, err = ParsePort(text)
		} else if text, ok := strings.CutPrefix(arg, argUpstreams); ok {
			m.Upstreams, err = ParseUpstreams(text)
		}
		if err != nil {
			return nil, fmt.Errorf("container %s: %w", sidecarName, err)
		}
	}
	return &m, nil
}
