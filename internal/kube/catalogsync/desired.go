package catalogsync

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/consul/catalog"
	"muster/internal/kube/inject"
	"muster/internal/lib/kubeapi"
)

const (
	keySync = "service-sync"
	keyName = "service-name"
	keyPort = "service-port"

	// ownerKey in an instance's metadata marks it as the sync's. Its value is the kind of object that it comes from.
	ownerKey     = "muster-synced-from"
	podKind      = "pod"
	namespaceKey = "k8s-namespace"
)

var serviceKey = regexp.MustCompile(`^service-(sync|name|port|tags|meta-.*)$`)

// A Scope is a set of namespaces. "*" in Allow stands for all, and Deny wins.
type Scope struct{ Allow, Deny []string }

func (s Scope) has(namespace string) bool {
	return !slices.Contains(s.Deny, namespace) && (slices.Contains(s.Allow, "*") || slices.Contains(s.Allow, namespace))
}

// Rules say what belongs in the catalog. An empty Scope turns its source off.
type Rules struct {
	Services        Scope
	Default         bool // sync the Services that have no service-sync annotation
	NamespaceSuffix bool // a Service is registered as NAME-NAMESPACE, unless an annotation names it

	Mesh Scope // of injected pods
	ACLs bool  // a pod may be only the service that its account is named after

	Gateways Gateways
}

// A service is what the sync reads of a Service.
type service struct {
	Meta kubeapi.Meta `json:"metadata"`
	Spec struct {
		ExternalName string
		Selector     map[string]string
		Ports        []servicePort
	}
}

type servicePort struct {
	Name       string
	Port       int
	TargetPort numberOrName
}

// A numberOrName is Kubernetes' IntOrString, as text. A port's name needs no escapes in JSON.
type numberOrName string

func (n *numberOrName) UnmarshalJSON(text []byte) error {
	*n = numberOrName(bytes.Trim(text, `"`))
	return nil
}

func (s *service) Metadata() kubeapi.Meta { return s.Meta }

// A row is an instance that should be in the catalog.
type row struct {
	// instance is nil if its object has a bad annotation. What is stored then stays, and its check still follows the pod.
	instance *catalog.Service
	health   health
	from     source
}

// A source is the object that asks for a row.
type source struct {
	name    string // as "pod shop/web-1"
	created time.Time
}

func sourceOf(kind string, meta kubeapi.Meta) source {
	return source{kind + " " + meta.Namespace + "/" + meta.Name, meta.CreationTimestamp}
}

// A health is the state of an instance's check. An instance that is no pod has the zero health, and no check.
type health struct {
	status catalog.Status
	output string
}

// A desiredState is the rows that the catalog should hold, and the problems that keep other objects out of it.
type desiredState struct {
	rows     map[string]row // by ID
	problems []error
}

// desired works out the rows for a cluster's pods and Services.
func (r Rules) desired(pods []*inject.Pod, services []*service) *desiredState {
	desired := &desiredState{rows: map[string]row{}}
	// Selectors are looked up by one of their labels, or each Service would cost a pass over its namespace.
	type label struct{ namespace, key, value string }
	labelled := map[label][]*inject.Pod{}
	for _, pod := range pods {
		if pod.Status.PodIP == "" || pod.Status.Phase == "Succeeded" || pod.Status.Phase == "Failed" {
			continue
		}
		for key, value := range pod.Meta.Labels {
			l := label{pod.Meta.Namespace, key, value}
			labelled[l] = append(labelled[l], pod)
		}
		if name := r.Gateways.nameOf(pod); name != "" {
			desired.addProblem("pod", pod.Meta, desired.addGateway(name, pod))
		} else if r.Mesh.has(pod.Meta.Namespace) {
			desired.addProblem("pod", pod.Meta, r.addMember(desired, pod))
		}
	}
	for _, s := range services {
		if !r.Services.has(s.Meta.Namespace) {
			continue
		}
		var candidates []*inject.Pod
		for key, value := range s.Spec.Selector {
			some := labelled[label{s.Meta.Namespace, key, value}]
			if len(some) == 0 {
				candidates = nil
				break
			}
			if candidates == nil || len(some) < len(candidates) {
				candidates = some
			}
		}
		selected := slices.DeleteFunc(slices.Clone(candidates), func(pod *inject.Pod) bool { return !s.selects(pod) })
		desired.addProblem("Service", s.Meta, r.addService(desired, s, selected))
	}
	return desired
}

func (s *service) selects(pod *inject.Pod) bool {
	for key, want := range s.Spec.Selector {
		if got, ok := pod.Meta.Labels[key]; !ok || got != want {
			return false
		}
	}
	return true
}

func (desired *desiredState) addProblem(kind string, meta kubeapi.Meta, err error) {
	if err != nil {
		desired.problems = append(desired.problems, fmt.Errorf("%s: %w", sourceOf(kind, meta).name, err))
	}
}

// addMember adds an injected pod and its proxy.
func (r Rules) addMember(desired *desiredState, pod *inject.Pod) error {
	m, err := inject.Injected(pod)
	if m == nil {
		return err
	}
	if err := cmp.Or(m.CheckClaim(pod, r.ACLs), r.Gateways.checkOther(m.Service)); err != nil {
		return err
	}
	// Names in Kubernetes hold no underscore, so IDs from different objects cannot collide.
	id := "pod_" + pod.Meta.Namespace + "_" + pod.Meta.Name + "_" + m.Service
	h := readiness(pod)
	from := sourceOf("pod", pod.Meta)
	base, err := describe(podKind, pod.Meta)
	base.ID = id
	base.Service = m.Service
	base.Address = pod.Status.PodIP
	base.Port = m.Port
	base.Meta["pod-name"] = pod.Meta.Name
	desired.add(from, base, h, err)
	if m.Port != 0 {
		base.Kind = catalog.ProxyKind
		base.ID = id + inject.ProxySuffix
		base.Service = m.Service + inject.ProxySuffix
		base.Port = inject.ProxyPort
		base.Proxy = &catalog.Proxy{
			DestinationServiceName: m.Service,
			DestinationServiceID:   id,
			LocalServiceAddress:    "127.0.0.1",
			LocalServicePort:       m.Port,
		}
		for _, u := range m.Upstreams {
			base.Proxy.Upstreams = append(base.Proxy.Upstreams,
				catalog.Upstream{DestinationType: u.Type(), DestinationName: u.Name, Datacenter: u.Datacenter, LocalBindPort: u.Port})
		}
		desired.add(from, base, h, err)
	}
	return err
}

// addService adds an instance for each of a Service's pods, or one for its external name.
func (r Rules) addService(desired *desiredState, s *service, pods []*inject.Pod) error {
	a := inject.Annotations(s.Meta.Annotations)
	wanted, badSwitch := a.Bool(keySync, r.Default)
	if !wanted && badSwitch == nil {
		return nil
	}
	for key := range a {
		if name, ours := strings.CutPrefix(key, inject.Prefix); ours && !serviceKey.MatchString(name) {
			desired.addProblem("Service", s.Meta, inject.Invalid(name, errors.New("not supported on a Service, and ignored")))
		}
	}
	from := sourceOf("Service", s.Meta)
	base, badDescription := describe("service", s.Meta)
	base.ID = "service_" + s.Meta.Namespace + "_" + s.Meta.Name
	base.Service = s.Meta.Name
	base.Meta["k8s-service-name"] = s.Meta.Name
	if r.NamespaceSuffix {
		base.Service += "-" + s.Meta.Namespace
	}
	base.Service = cmp.Or(a.Get(keyName), base.Service)
	if err := r.Gateways.checkOther(base.Service); err != nil {
		return err
	}
	port, badPort := s.port(a.Get(keyPort))
	bad := cmp.Or(badSwitch, badDescription, badPort, inject.CheckServiceName(base.Service))
	switch {
	case s.Spec.ExternalName != "":
		base.Address = s.Spec.ExternalName
		base.Port = port.Port
		desired.add(from, base, health{}, bad)
		return bad
	case len(s.Spec.Selector) == 0 && a.Get(keySync) != "":
		return errors.New("it has no selector, and only pods and external names are synced")
	}
	problem := bad
	for _, pod := range pods {
		instance := base
		instance.ID = base.ID + "_" + pod.Meta.Name
		instance.Address = pod.Status.PodIP
		instance.Meta = maps.Clone(base.Meta)
		instance.Meta["pod-name"] = pod.Meta.Name
		if port.TargetPort != "" {
			var err error
			if instance.Port, err = pod.Port(string(port.TargetPort)); err != nil { // Kubernetes leaves such a pod out too
				problem = cmp.Or(problem, fmt.Errorf("a pod that it selects is left out: %w", err))
				continue
			}
		}
		desired.add(from, instance, readiness(pod), bad)
	}
	return problem
}

// port returns the port that choice picks: one of the Service's by name or number, or else that number itself. The default is the first.
func (s *service) port(choice string) (servicePort, error) {
	for _, port := range s.Spec.Ports {
		if choice == "" || choice == port.Name || choice == strconv.Itoa(port.Port) {
			return port, nil
		}
	}
	if choice == "" {
		return servicePort{}, nil
	}
	number, err := inject.ParsePort(choice)
	if err != nil {
		return servicePort{}, inject.Invalid(keyPort, fmt.Errorf("%w, nor the name of one of the Service's", err))
	}
	return servicePort{Port: number, TargetPort: numberOrName(choice)}, nil
}

// describe starts an instance from an object's annotations. Its metadata is there even with an error.
func describe(kind string, object kubeapi.Meta) (catalog.Service, error) {
	tags, given, err := inject.Annotations(object.Annotations).Describe()
	meta := map[string]string{}
	maps.Copy(meta, given)
	meta[ownerKey] = kind
	meta["external-source"] = "kubernetes"
	meta[namespaceKey] = object.Namespace
	return catalog.Service{Tags: tags, Meta: meta}, err
}

func (desired *desiredState) add(from source, instance catalog.Service, h health, bad error) {
	r := row{health: h, from: from}
	if bad == nil {
		r.instance = &instance
	}
	desired.rows[instance.ID] = r
}

func readiness(pod *inject.Pod) health {
	if pod.Meta.DeletionTimestamp != nil {
		return health{catalog.Critical, "The pod is being deleted"}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == "Ready" && condition.Status == "True" {
			return health{catalog.Passing, "The pod is ready"}
		}
	}
	return health{catalog.Critical, "The pod is not ready"}
}
