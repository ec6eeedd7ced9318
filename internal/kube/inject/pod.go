// Package inject adds the mesh's proxy to pods, as a mutating admission webhook.
package inject

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"muster/internal/lib/kubeapi"
)

// A Pod is what the injector and the catalog sync read of a pod.
type Pod struct {
	Meta kubeapi.Meta `json:"metadata"`
	Spec struct {
		ServiceAccountName string      `json:"serviceAccountName"`
		HostNetwork        bool        `json:"hostNetwork"`
		InitContainers     []Container `json:"initContainers"`
		Containers         []Container `json:"containers"`
		Volumes            []named     `json:"volumes"`
	} `json:"spec"`
	Status struct {
		Phase      string `json:"phase"`
		PodIP      string `json:"podIP"`
		Conditions []struct {
			Type   string `json:"type"`
			Status string `json:"status"`
		} `json:"conditions"`
	} `json:"status"`
}

// Metadata lets a kubeapi.Mirror hold pods.
func (p *Pod) Metadata() kubeapi.Meta { return p.Meta }

// A Container is what the injector and the catalog sync read of a container.
type Container struct {
	Name  string   `json:"name"`
	Args  []string `json:"args"`
	Env   []named  `json:"env"`
	Ports []struct {
		Name     string `json:"name"`
		Number   int    `json:"containerPort"`
		Protocol string `json:"protocol"`
	} `json:"ports"`
}

type named struct {
	Name string `json:"name"`
}

// Port returns the port that text gives by number, or by its name in one of the pod's containers.
func (p *Pod) Port(text string) (int, error) {
	for _, c := range slices.Concat(p.Spec.Containers, p.Spec.InitContainers) {
		for _, port := range c.Ports {
			if port.Name == text && text != "" {
				return port.Number, nil
			}
		}
	}
	number, err := ParsePort(text)
	if err != nil {
		return 0, fmt.Errorf("%w, nor the name of a container's port", err)
	}
	return number, nil
}

// tcpPorts returns the TCP ports that containers declare.
func tcpPorts(containers []Container) (ports []int) {
	for _, c := range containers {
		for _, port := range c.Ports {
			if c.Name != sidecarName && (port.Protocol == "" || port.Protocol == "TCP") {
				ports = append(ports, port.Number)
			}
		}
	}
	return ports
}

// ParsePort reads a port's number.
func ParsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%.64q is not a port from 1 to 65535", text)
	}
	return int(port), nil
}

// An operation is one step of a JSON patch (RFC 6902).
type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

type patch []operation

func (p *patch) do(op, path string, value any) {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err) // the values are this package's own plain types
	}
	*p = append(*p, operation{op, path, encoded})
}

// prepend puts value first in the list at path, which a pod leaves out while its length is 0.
func (p *patch) prepend(path string, length int, value any) {
	if length == 0 {
		p.do("add", path, []any{value})
	} else {
		p.do("add", path+"/0", value)
	}
}

// put replaces the element at index, or prepends value if index is negative.
func (p *patch) put(path string, length, index int, value any) {
	if index < 0 {
		p.prepend(path, length, value)
	} else {
		p.do("replace", path+"/"+strconv.Itoa(index), value)
	}
}
