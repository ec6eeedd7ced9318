package inject

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

const (
	// CAVariable holds the servers' CA certificate in the sidecar. The Secret that has it is in another namespace.
	CAVariable = "MUSTER_CA_PEM"
	// AddressVariable holds the pod's address in the sidecar.
	AddressVariable = "POD_IP"
	// NamespaceVariable holds the pod's namespace in a sidecar that does not log in, and so must claim its name itself.
	NamespaceVariable = "POD_NAMESPACE"

	tokenVolume   = "muster-login"
	tokenDir      = "/var/run/secrets/muster"
	tokenAudience = "muster"
	tokenSeconds  = 3600
	sidecarUser   = 100 // the image's
	sidecarGroup  = 1000
	// startupSeconds is how long the proxy may wait for the servers before the kubelet restarts it.
	startupSeconds = 300
	// maxVariables is for all of a pod's containers together. Many more would not fit in the API server's store.
	maxVariables = 16384
)

// An Injector knows what to add to pods.
type Injector struct {
	Default    bool // inject the pods that have no connect-inject annotation
	Image      string
	PullPolicy string
	Resources  Resources
	OpenShift  bool // the platform picks the user and group
	LogLevel   string
	LogJSON    bool

	Server     string // the URL of the servers' HTTP API
	CAFile     string // read for each pod, since a mounted Secret changes; empty without TLS
	AuthMethod string // empty without ACLs
}

type variable struct {
	Name      string  `json:"name"`
	Value     string  `json:"value,omitempty"`
	ValueFrom *object `json:"valueFrom,omitempty"`
}

// An object is a part of a manifest that is only encoded, never read.
type object map[string]any

// mutate returns the changes that put pod in the mesh, which are none if it is not to join.
// A pod that has a sidecar already, such as a copy of a running one, gets it replaced.
func (in *Injector) mutate(pod *Pod) (changes patch, warnings []string, err error) {
	a := Annotations(pod.Meta.Annotations)
	if wanted, err := a.Bool(keyInject, in.Default); !wanted {
		return nil, nil, err
	}
	if warnings, err = a.checkSupported(); err != nil {
		return nil, nil, err
	}
	if pod.Spec.HostNetwork {
		return nil, nil, errors.New("a pod with hostNetwork cannot join the mesh: anything on its node could use its upstreams under its name")
	}
	m, err := readMember(pod)
	if err != nil {
		return nil, nil, err
	}
	if err := m.CheckClaim(pod, in.AuthMethod != ""); err != nil {
		return nil, nil, err
	}
	if _, _, err := a.Describe(); err != nil {
		return nil, nil, err
	}
	metrics, unused, err := metricsPort(pod, m)
	if err != nil {
		return nil, nil, err
	}
	warnings = append(warnings, unused...)
	sidecar, err := in.sidecar(m, a, metrics)
	if err != nil {
		return nil, nil, err
	}
	if m.Port == 0 && len(m.Upstreams) == 0 {
		warnings = append(warnings, fmt.Sprintf("the proxy has nothing to carry: set %s%s or %s", Prefix, keyPort, keyUpstreams))
	}

	// The variables come first, while the containers still have the indexes that they came with.
	variables := upstreamVariables(m.Upstreams)
	if count := len(variables) * (len(pod.Spec.InitContainers) + len(pod.Spec.Containers)); count > maxVariables {
		return nil, nil, Invalid(keyUpstreams, fmt.Errorf("the pod's containers would get %d variables, limit %d", count, maxVariables))
	}
	changes.addVariables("/spec/initContainers", pod.Spec.InitContainers, variables)
	changes.addVariables("/spec/containers", pod.Spec.Containers, variables)
	changes.put("/spec/initContainers", len(pod.Spec.InitContainers), pod.sidecarIndex(), sidecar)
	if in.AuthMethod != "" {
		token := object{"serviceAccountToken": object{"path": "token", "audience": tokenAudience, "expirationSeconds": tokenSeconds}}
		changes.put("/spec/volumes", len(pod.Spec.Volumes), slices.Index(pod.Spec.Volumes, named{tokenVolume}),
			object{"name": tokenVolume, "projected": object{"sources": []object{token}}})
	}
	if len(a) == 0 {
		changes.do("add", "/metadata/annotations", object{})
	}
	changes.do("add", "/metadata/annotations/"+strings.ReplaceAll(Prefix, "/", "~1")+keyStatus, "injected")
	if metrics != 0 {
		warnings = append(warnings, changes.pointPrometheus(a, metrics)...)
	}
	return changes, warnings, nil
}

// sidecar returns the proxy's container. It is an init container that keeps running, so the kubelet
// starts the pod's own containers once it listens, stops it after them, and lets a Job end.
func (in *Injector) sidecar(m Member, a Annotations, metricsPort int) (object, error) {
	resources, err := a.resources(in.Resources)
	if err != nil {
		return nil, err
	}
	args := append([]string{"-server-url=" + in.Server, "-log-level=" + in.LogLevel, "-log-json=" + strconv.FormatBool(in.LogJSON)}, m.args()...)
	if metricsPort != 0 {
		args = append(args, "-metrics-port="+strconv.Itoa(metricsPort))
	}
	env := []variable{{Name: AddressVariable, ValueFrom: &object{"fieldRef": object{"fieldPath": "status.podIP"}}}}
	if in.CAFile != "" {
		ca, err := os.ReadFile(in.CAFile)
		if err != nil {
			return nil, fmt.Errorf("the injector cannot read the servers' CA: %w", err)
		}
		env = append(env, variable{Name: CAVariable, Value: string(ca)})
	}
	mounts := []object{}
	if in.AuthMethod != "" {
		args = append(args, "-auth-method="+in.AuthMethod, "-bearer-token-file="+tokenDir+"/token")
		mounts = append(mounts, object{"name": tokenVolume, "mountPath": tokenDir, "readOnly": true})
	} else {
		env = append(env, variable{Name: NamespaceVariable, ValueFrom: &object{"fieldRef": object{"fieldPath": "metadata.namespace"}}})
	}
	security := object{
		"runAsNonRoot": true, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
		"capabilities": object{"drop": []string{"ALL"}}, "seccompProfile": object{"type": "RuntimeDefault"},
	}
	if !in.OpenShift {
		security["runAsUser"] = sidecarUser
		security["runAsGroup"] = sidecarGroup
	}
	return object{
		"name":            sidecarName,
		"image":           in.Image,
		"imagePullPolicy": in.PullPolicy,
		"restartPolicy":   "Always",
		"command":         []string{"muster", "kube", "proxy"},
		"args":            args,
		"env":             env,
		"volumeMounts":    mounts,
		"resources":       resources,
		"securityContext": security,
		"startupProbe":    object{"tcpSocket": object{"port": ProxyPort}, "periodSeconds": 1, "failureThreshold": startupSeconds},
	}, nil
}

var variableName = strings.NewReplacer("-", "_", ".", "_")

// upstreamVariables tell the pod's programs where their upstreams are. Of two with one name, the first counts.
func upstreamVariables(upstreams []Upstream) (variables []variable) {
	seen := map[string]bool{}
	for _, u := range upstreams {
		name := variableName.Replace(strings.ToUpper(u.Name)) + "_CONNECT_SERVICE_"
		if !seen[name] && name[0] > '9' { // before 1.32, Kubernetes refuses a name that starts with a digit
			variables = append(variables, variable{Name: name + "HOST", Value: "127.0.0.1"}, variable{Name: name + "PORT", Value: strconv.Itoa(u.Port)})
		}
		seen[name] = true
	}
	return variables
}

// addVariables puts variables before each container's own, which can then refer to them. It keeps any that a container sets.
func (p *patch) addVariables(path string, containers []Container, variables []variable) {
	for i, c := range containers {
		length := len(c.Env)
		for _, v := range slices.Backward(variables) {
			if c.Name != sidecarName && !slices.Contains(c.Env, named{v.Name}) {
				p.prepend(fmt.Sprintf("%s/%d/env", path, i), length, v)
				length++
			}
		}
	}
}
