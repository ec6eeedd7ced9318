package config

import (
	"fmt"
	"strings"
	"testing"
)

const (
	withKey    = `encrypt = "d8wu8CSUrqgtjVsvcBPmhQ=="` + "\n"
	withACLs   = "acl { enabled = true }\n"
	loneConsul = "server = true, bootstrap_expect = 1\n"
	loneNomad  = "server { enabled = true, bootstrap_expect = 1 }\n"
	nomadKey   = "server { " + withKey + "}\n"
	// With these the result does not depend on the machine's addresses.
	consulAdvertises = `advertise_addr = "192.0.2.1"` + "\n"
	nomadAdvertises  = `advertise { http = "192.0.2.1", rpc = "192.0.2.1", serf = "192.0.2.1" }` + "\n"
	consulFiles      = `ca_file = "ca", cert_file = "cert", key_file = "key"` + "\n"
)

// listening loads either configuration or both, and describes where the agent listens, or why it does not start.
func listening(t *testing.T, consul, nomad string, files map[string]string) string {
	t.Helper()
	all := map[string]string{"consul.hcl": `data_dir = "data", node_name = "alpha"` + "\n" + consul, "nomad.hcl": `data_dir = "data"` + "\n" + nomad}
	for name, text := range files {
		all[name] = text
	}
	inDir(t, all)
	p, args := Muster, []string{"-config-file", "consul.hcl"}
	if consul == "" {
		p, args = Nomad, []string{"-config", "nomad.hcl"}
	} else if nomad != "" {
		args = append(args, "-scheduler-config", "nomad.hcl")
	}
	c, warnings, err := p.Load(args)
	if err != nil {
		return "refused: " + err.Error()
	}
	got := fmt.Sprintf("cluster %s, gossip %s", c.Cluster.Bind.Addr(), c.Gossip.Bind.Addr())
	if s := c.Scheduler; s != nil {
		got += fmt.Sprintf(", scheduler %v https=%v", s.HTTPAddrs, s.HTTPS)
	}
	return fmt.Sprint(got, " ", warnings, c.Notices)
}

func TestWhereAnAgentListens(t *testing.T) {
	const local, everywhere = "cluster 127.0.0.1, gossip 127.0.0.1", "cluster 0.0.0.0, gossip 0.0.0.0"
	for name, c := range map[string]struct {
		consul, nomad string
		files         map[string]string
		want          string // fragments, with | between them
	}{
		"a lone server":                    {consul: loneConsul, want: local + "|listen on loopback|set bind_addr|encrypt"},
		"a lone server with ACLs":          {consul: loneConsul + withACLs, want: local},
		"a named address":                  {consul: loneConsul + consulAdvertises + `bind_addr = "0.0.0.0"`, want: everywhere + " [] []"},
		"a key":                            {consul: loneConsul + consulAdvertises + withKey, want: everywhere + " [] []"},
		"a saved key":                      {consul: loneConsul + consulAdvertises + withACLs, files: map[string]string{"data/serf/local.keyring": "[]"}, want: everywhere},
		"a key that is not required":       {consul: loneConsul + withKey + "encrypt_verify_incoming = false", want: local + "|set encrypt_verify_incoming"},
		"certificates without a key":       {consul: loneConsul + consulFiles + "verify_incoming = true", want: local},
		"peers on loopback":                {consul: `server = true, bootstrap_expect = 3, retry_join = ["127.0.0.1:9301", "localhost", "[::1]"]`, want: local},
		"one of three":                     {consul: "server = true, bootstrap_expect = 3", want: "refused|waits for other servers|set bind_addr|encrypt"},
		"a client agent":                   {consul: "server = false", want: "refused|it is a client agent"},
		"a join":                           {consul: loneConsul + `retry_join = ["consul.example"]`, want: "refused|retry_join names other machines"},
		"a look-up":                        {consul: `retry_join = ["exec=true"]`, want: "refused|retry_join names other machines"},
		"a join on the WAN":                {consul: loneConsul + `retry_join_wan = ["192.0.2.2"]`, want: "refused|retry_join_wan"},
		"an address on the WAN":            {consul: loneConsul + `advertise_addr_wan = "192.0.2.2"`, want: "refused|an address for the WAN"},
		"a peer of the last run":           {consul: loneConsul, files: map[string]string{"data/serf/local.snapshot": "alive: bravo 192.0.2.2:8301\n"}, want: "refused|192.0.2.2:8301"},
		"only itself in the last run":      {consul: loneConsul, files: map[string]string{"data/serf/local.snapshot": "alive: alpha 192.0.2.1:8301\n"}, want: local},
		"a peer on the WAN":                {consul: loneConsul, files: map[string]string{"data/serf/remote.snapshot": "alive: b.dc2 192.0.2.2:8302\nalive: alpha.dc1 192.0.2.1:8302\n"}, want: "refused|192.0.2.2:8302"},
		"behind NAT":                       {consul: loneConsul + consulAdvertises, want: "refused|advertise_addr is not an address of this machine|set bind_addr|encrypt"},
		"a scheduler behind NAT":           {nomad: loneNomad + nomadAdvertises, want: "refused|advertise.rpc is not an address of this machine|server.encrypt"},
		"a node behind NAT":                {nomad: nomadAdvertises + `client { enabled = true, servers = ["192.0.2.1"] }`, want: "scheduler [127.0.0.1:4646]|HTTP API listens on loopback"},
		"a scheduler that is adding a key": {nomad: loneNomad + nomadKey + withACLs + `bind_addr = "192.0.2.1", server { encrypt_verify_incoming = false }`, want: "nomad.hcl|server.encrypt_verify_incoming is false"},
		"a scheduler's key, on a network":  {nomad: loneNomad + nomadKey + `bind_addr = "192.0.2.1"`, want: "whoever reaches the cluster port can run jobs"},
		"a keyless server with tasks":      {nomad: loneNomad + withACLs + `bind_addr = "127.0.0.1", client { enabled = true }`, want: "This server runs tasks|server.encrypt"},
		"ACLs on an open port":             {consul: loneConsul + withACLs + `bind_addr = "192.0.2.1"`, want: "refused|consul.hcl: line 3|192.0.2.1:8300|encrypt|verify_incoming"},
		"ACLs and certificates":            {consul: loneConsul + withACLs + consulFiles + `bind_addr = "192.0.2.1", verify_incoming = true`, want: "cluster 192.0.2.1"},
		"ACLs while a key is being added":  {consul: loneConsul + withACLs + withKey + `bind_addr = "192.0.2.1", encrypt_verify_incoming = false`, want: "cluster 192.0.2.1|can get round ACLs"},
		"ACLs on a client agent":           {consul: withACLs + `bind_addr = "192.0.2.1"`, want: "gossip 192.0.2.1"},
		"ACLs and an API on the network":   {consul: loneConsul + withACLs + `client_addr = "0.0.0.0"`, want: "`acl bootstrap` is granted only"},
		"a lone scheduler":                 {nomad: loneNomad, want: local + ", scheduler [127.0.0.1:4646]|HTTP API listens on loopback|server.encrypt|acl.enabled or tls.rpc"},
		"a scheduler with a key alone":     {nomad: loneNomad + nomadKey, want: local + ", scheduler [127.0.0.1:4646]|set acl.enabled or tls.rpc"},
		"a scheduler with ACLs alone":      {nomad: loneNomad + withACLs + `advertise { http = "192.0.2.1" }`, want: local + ", scheduler [0.0.0.0:4646]"},
		"a scheduler with a key and ACLs":  {nomad: loneNomad + nomadKey + withACLs + nomadAdvertises, want: everywhere + ", scheduler [0.0.0.0:4646]"},
		"a scheduler with certificates":    {nomad: loneNomad + `advertise { rpc = "192.0.2.1" }, tls { rpc = true, ` + consulFiles + "}", want: "cluster 0.0.0.0, gossip 127.0.0.1, scheduler [127.0.0.1:4646]"},
		"a scheduler with a named address": {nomad: loneNomad + `bind_addr = "192.0.2.1"`, want: "cluster 192.0.2.1, gossip 192.0.2.1, scheduler [192.0.2.1:4646] https=false [] []"},
		"a scheduler with half an address": {nomad: loneNomad + `addresses { serf = "192.0.2.1" }`, want: "refused|set addresses.rpc or bind_addr"},
		"a scheduler that is one of three": {nomad: "server { enabled = true, bootstrap_expect = 3 }", want: "refused|waits for other servers|server.encrypt"},
		"a scheduler's ACLs, unguarded":    {nomad: loneNomad + withACLs + `bind_addr = "192.0.2.1"`, want: "refused|192.0.2.1:4647|server.encrypt|tls.rpc"},
		"a node":                           {nomad: `client { enabled = true, servers = ["192.0.2.1"] }`, want: "scheduler [127.0.0.1:4646]"},
		"a new node with ACLs":             {nomad: withACLs + nomadAdvertises + `client { enabled = true, servers = ["192.0.2.1"] }`, want: "node intro create"},
		"a known node with ACLs": {
			nomad: withACLs + nomadAdvertises + `client { enabled = true, servers = ["192.0.2.1"] }`, files: map[string]string{"data/client/secret-id": "x"}, want: "https=false [] []",
		},
		"both, on the data of 0.1": {
			consul: loneConsul + withACLs, nomad: loneNomad + withACLs, files: map[string]string{"data/raft/muster-format": "1\n"}, want: "node intro create|its submitter lacks",
		},
		"both, with a key alone":        {consul: loneConsul + withKey, nomad: loneNomad, want: local + ", scheduler [127.0.0.1:4646] https=false"},
		"both, with a key and ACLs":     {consul: loneConsul + withKey + withACLs + consulAdvertises, nomad: loneNomad + withACLs, want: everywhere + ", scheduler [127.0.0.1:4646]"},
		"both, with client_addr":        {consul: loneConsul + `client_addr = "192.0.2.1 127.0.0.1"`, nomad: loneNomad, want: "scheduler [192.0.2.1:4646 127.0.0.1:4646] https=false|as Consul's does"},
		"both, with a socket":           {consul: loneConsul + `client_addr = "192.0.2.1", addresses { http = "unix:///s" }`, nomad: loneNomad, want: "scheduler [127.0.0.1:4646]"},
		"both, with its own address":    {consul: loneConsul + `client_addr = "192.0.2.1"`, nomad: loneNomad + `bind_addr = "192.0.2.2"`, want: "scheduler [192.0.2.2:4646]"},
		"both, with HTTPS":              {consul: loneConsul + consulFiles + `ports { https = 8501 }, addresses { https = "192.0.2.1" }`, nomad: loneNomad, want: "scheduler [192.0.2.1:4646] https=true|speaks HTTPS"},
		"both, with HTTPS for only one": {consul: loneConsul + consulFiles + `ports { https = 8501 }, addresses { https = "192.0.2.1" }`, nomad: loneNomad + "tls { http = false }", want: "scheduler [127.0.0.1:4646] https=false"},
	} {
		t.Run(name, func(t *testing.T) {
			got := listening(t, c.consul, c.nomad, c.files)
			for fragment := range strings.SplitSeq(c.want, "|") {
				if !strings.Contains(got, fragment) {
					t.Errorf("no %q in: %s", fragment, got)
				}
			}
		})
	}
}

func TestIntroductionSettings(t *testing.T) {
	open := loneNomad + withACLs + nomadKey + nomadAdvertises
	for settings, want := range map[string]string{
		`server { client_introduction { enforcement = "Strict", max_identity_ttl = "1m" } }`:     "https=false [] [",
		`server { client_introduction { enforcement = "warn" } }`:                                "lets whoever reaches the cluster port become a node",
		`server { client_introduction { enforcement = "always" } }`:                              "must be one of: any, strict, warn, none",
		`server { client_introduction { default_identity_ttl = "1h" } }`:                         "max_identity_ttl cannot be below",
		`server { client_introduction { default_identity_ttl = "0s" } }`:                         "default_identity_ttl must be at least 1s",
		`client { enabled = true, intro_token = "s3cret-11111111-1111-4111-8111-111111111111" }`: "client.intro_token is not valid",
	} {
		if got := listening(t, "", open+settings, nil); !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("%s: want %q, got %s", settings, want, got)
		}
	}
}
