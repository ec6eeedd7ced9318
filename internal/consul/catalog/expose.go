package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
)

const maxExposedPaths = 256

// Expose lists the paths of a service that its proxy serves in plain HTTP, to callers outside the mesh.
type Expose struct {
	Checks bool          `json:",omitempty"` // those of the service's HTTP and gRPC checks too
	Paths  []ExposedPath `json:",omitempty"`
}

// An ExposedPath is served at ListenerPort from the service's LocalPathPort.
type ExposedPath struct {
	ListenerPort    int    `json:",omitempty" key:"listener_port"`
	Path            string `json:",omitempty"`
	LocalPathPort   int    `json:",omitempty" key:"local_path_port"`
	Protocol        string `json:",omitempty"`
	ParsedFromCheck bool   `json:",omitempty" key:"parsed_from_check"` // the agent has added it
}

// NormalizeExposed returns valid paths with their defaults, and without any that an agent has added for a check.
func NormalizeExposed(paths []ExposedPath) (valid []ExposedPath, _ error) {
	if len(paths) > maxExposedPaths {
		return nil, fmt.Errorf("it exposes %d paths, limit %d", len(paths), maxExposedPaths)
	}
	ports := map[int]bool{}
	for _, p := range paths {
		p.Protocol = cmp.Or(strings.ToLower(p.Protocol), "http")
		switch {
		case p.ParsedFromCheck:
			continue
		case !strings.HasPrefix(p.Path, "/") || strings.Contains(p.Path, "?"):
			return nil, errors.New("an exposed Path must start with a slash, and have no query")
		case min(p.ListenerPort, p.LocalPathPort) < 1 || max(p.ListenerPort, p.LocalPathPort) > math.MaxUint16:
			return nil, fmt.Errorf("the exposed path %.100q needs a ListenerPort and a LocalPathPort from 1 to %d", p.Path, math.MaxUint16)
		case p.Protocol != "http" && p.Protocol != "http2":
			return nil, fmt.Errorf("the Protocol of the exposed path %.100q must be http or http2", p.Path)
		case ports[p.ListenerPort]:
			return nil, fmt.Errorf("two exposed paths have the ListenerPort %d", p.ListenerPort)
		}
		ports[p.ListenerPort] = true
		valid = append(valid, p)
	}
	return valid, nil
}
