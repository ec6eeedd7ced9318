package driver

import (
	"cmp"
	"fmt"
	"os"
	"strings"
)

// DefaultSocket is the name of the socket that a podman task uses unless it names another.
const DefaultSocket = "default"

// PodmanConfig is the operator's settings for podman.
type PodmanConfig struct {
	ContainerConfig
	SocketPath string         `key:"socket_path"`
	Sockets    []PodmanSocket `key:"socket"`
	Logging    struct {
		Driver  string `key:"driver,type"`
		Options map[string]string
	}
	Networking struct {
		DefaultRootlessMode string `key:"default_rootless_mode"`
	}
}

// A PodmanSocket is where one Podman service listens.
type PodmanSocket struct {
	Name string // empty for DefaultSocket
	Path string `key:"socket_path"`
}

// AllSockets returns at least one socket, each with its name and a path that begins with unix:///.
func (c PodmanConfig) AllSockets() (sockets []PodmanSocket) {
	given := c.Sockets
	if len(given) == 0 {
		given = []PodmanSocket{{Path: cmp.Or(c.SocketPath, usualPodmanSocket())}}
	}
	for _, s := range given {
		// The plugin's documents write unix://run/podman for /run/podman.
		path := "unix:///" + strings.TrimLeft(strings.TrimPrefix(s.Path, "unix:"), "/")
		sockets = append(sockets, PodmanSocket{cmp.Or(s.Name, DefaultSocket), path})
	}
	return sockets
}

func usualPodmanSocket() string {
	if host := os.Getenv("CONTAINER_HOST"); strings.HasPrefix(host, "unix:") { // Podman's own variable
		return host
	}
	if uid := os.Geteuid(); uid != 0 {
		return fmt.Sprintf("/run/user/%d/podman/podman.sock", uid)
	}
	return "/run/podman/podman.sock"
}
