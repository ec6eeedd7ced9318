package clustercmd

import (
	"encoding/json"
	"net/netip"
	"strings"
	"text/template"
)

// configName is the file that init and join write. The package installs one of that name.
const configName = "agent.hcl"

// A machine is what its configuration says.
type machine struct {
	Name, Datacenter, DataDir string
	Address                   netip.Addr
	Server, Scheduler         bool
	Peers                     []string // the servers' gossip ports
}

const configText = `# Muster's configuration. The agent reads every *.hcl and *.json file beside this one too.
# Check a change with ` + "`muster validate`" + ` on this directory.
node_name  = {{quote .Name}}
datacenter = {{quote .Datacenter}}
data_dir   = {{quote .DataDir}}
bind_addr  = {{quote .Address}}
server     = {{.Server}}
{{- if .Peers}}

# Where to look for the servers. Once it has run, the agent also remembers those that it knew.
retry_join = [{{range $i, $peer := .Peers}}{{if $i}}, {{end}}{{quote $peer}}{{end}}]
{{- end}}

# The servers give this agent its certificate, the gossip key and a token for DNS,
# and replace them in time. They are kept under cluster/ in data_dir.
cluster {
  managed = true
}

acl {
  enabled                  = true
  default_policy           = "deny"
  enable_token_persistence = true
}

# Other machines reach the APIs by HTTPS. Plain HTTP and DNS stay on loopback.
# If the address changes, change it here and in bind_addr.
addresses {
  https = {{quote .Address}}
}
ports {
  https = 8501
}
{{- if .Server}}

# The leader saves a snapshot under backups/ in its data_dir. Copy those off the servers.
snapshots {
  interval = "1h"
  retain   = 24
}
{{- end}}
{{- if .Scheduler}}

# Nomad's settings. Its API is on port 4646.
scheduler {
  client {
{{- if .Server}}
    # A server holds every secret, so it runs tasks only if you say so.
    enabled = false
{{- else}}
    enabled = true
{{- end}}
  }

  # Metrics are read only when they are scraped, and need a token.
  telemetry {
    prometheus_metrics         = true
    publish_node_metrics       = true
    publish_allocation_metrics = true
  }
}
{{- end}}
`

func (m machine) config() []byte {
	// A string in JSON is one in HCL too.
	quote := func(value any) (string, error) {
		text, err := json.Marshal(value)
		return string(text), err
	}
	var text strings.Builder
	_ = template.Must(template.New(configName).Funcs(template.FuncMap{"quote": quote}).Parse(configText)).Execute(&text, m) // it has nothing that could fail
	return []byte(text.String())
}
