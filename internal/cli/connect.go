package cli

import "muster/internal/cli/command"

var connectCommand = &command.Command{
	Name:     "connect",
	Summary:  "Work with the service mesh",
	Examples: []string{"proxy -sidecar-for=web-1"},
	Sub:      []*command.Command{connectCACommand, connectProxyCommand},
	Absent:   map[string]string{"envoy": "support for Envoy", "expose": "gateways", "redirect-traffic": "transparent proxy"},
}
