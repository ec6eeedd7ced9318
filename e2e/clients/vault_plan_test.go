//go:build clients

package clients_test

import (
	"fmt"
	"strings"
	"testing"

	"muster/internal/nomad/jobspec"
)

func TestAPlanWarnsOfWhatVaultWouldRefuse(t *testing.T) {
	t.Parallel()
	s := newVaultSetup(t)
	plan := func(vaultBlock, call string, want ...string) {
		t.Helper()
		job, err := jobspec.Parse(jobspec.Input{Source: fmt.Appendf(nil, `job "shop" {
			group "web" {
				task "app" {
					driver = "raw_exec"
					config { command = "true" }
					vault { %s }
					template {
						destination = "secrets/app"
						data        = %q
					}
				}
			}
		}`, vaultBlock, "{{ with "+call+" }}{{ end }}")})
		s.must(err)
		reply, _, err := s.agent.Nomad("").Jobs().Plan(job, false, nil)
		s.must(err)
		if want == nil && reply.Warnings != "" {
			t.Errorf("%s: %s", call, reply.Warnings)
		}
		for _, words := range want {
			if !strings.Contains(reply.Warnings, words) {
				t.Errorf("%s: no %q in: %s", call, words, reply.Warnings)
			}
		}
	}
	plan("", `secret "secret/default/shop"`, "refused a trial login", "muster setup vault")

	s.run(setupCommand("-y", "-jwks-url", s.jwks), 0)
	plan("", `secret "secret/default/shop/db"`)
	plan("", `secret "secret/data/default/shop/db?version=2"`)
	plan("", `secrets "secret/default/shop"`)
	plan("", `secret (env "PATH")`)
	plan("", `secret "secret/default/bank"`, `task "app"`, "would be refused", `path "secret/data/default/bank" { capabilities = ["read"] }`)
	plan("", `secrets "secret/default"`, `path "secret/metadata/default/" { capabilities = ["list"] }`)
	plan("", `secret "secret/default/shop/db" "a=b"`, `["create", "update"]`)
	plan("", `pkiCert "pki/issue/web" "common_name=web"`, `path "pki/issue/web" { capabilities = ["update"] }`)
	plan(`role = "absent"`, `secret "secret/default/shop"`, "refused a trial login", `role "absent"`)

	tokens, err := s.vault.Logical().List("auth/token/accessors")
	s.must(err)
	if left := tokens.Data["keys"].([]any); len(left) != 1 {
		t.Errorf("Vault has %d tokens, want the root token alone", len(left))
	}
	s.must(s.vault.Sys().Seal())
	plan("", `secret "secret/default/bank"`, "not checked", "sealed")
}
