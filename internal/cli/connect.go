package cli

import "muster/internal/cli/command"

var connectCommand = &command.Command{
	Name:     "connect",
	Summary:  "Work with the service mesh",
	Examples: []string{"proxy -sidecar-for=web-1"},
	Sub:      []*command.Command{connectCACommand, connectProxyCommand},
	Absent: map[string]string{
		"envoy":            "support for Envoy; `connect proxy` runs sidecars and gateways",
		"expose":           "command that edits an ingress-gateway entry; use `config write`",
		"redirect-traffic": "command that redirects traffic; the scheduler does that for a job's transparent_proxy",
	},
}
