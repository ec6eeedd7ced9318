//go:build clients

package e2e_test

import (
	"os"
	"path/filepath"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/enrol"
)

// startManaged runs the first server of a cluster as `muster cluster init` prepares it, and returns it with its management token.
func startManaged(t *testing.T) (*agenttest.Agent, string) {
	id, err := enrol.NewIdentity("first")
	if err != nil {
		t.Fatal(err)
	}
	token, err := id.Found("dc1", nil)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, enrol.Dir), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, enrol.IdentityFile), id.Encode(), 0o600); err != nil {
		t.Fatal(err)
	}
	a := agenttest.Run(t, "-server", "-data-dir", dir, "-hcl", `node_name = "first", cluster { managed = true }, acl { enabled = true, default_policy = "deny" }`)
	a.AwaitLeader()
	agenttest.Eventually(t, "the management token", func() bool { return a.Do(token.Reveal(), "GET", enrol.InvitationsPath, nil).Status == 200 })
	return a, token.Reveal()
}

func join(t *testing.T, invitation, name string) error {
	code, err := enrol.ParseCode(invitation)
	if err != nil {
		t.Fatal(err)
	}
	id, err := enrol.NewIdentity(name)
	if err != nil {
		t.Fatal(err)
	}
	joiner, err := enrol.Contact(t.Context(), code, id)
	if err != nil {
		t.Fatal(err)
	}
	defer joiner.Close()
	return joiner.Join(t.Context(), enrol.Applicant{Name: name, Address: joiner.LocalAddress()})
}

func TestAnInvitationIsMadeAgainOnlyOnRequest(t *testing.T) {
	t.Parallel()
	a, token := startManaged(t)
	const config = `
		resource "muster_invitation" "once" { description = "one machine" }
		resource "muster_invitation" "fleet" {
		  ttl   = "24h"
		  uses  = 2
		  renew = true
		}`
	p := newProject(t, a.URL(), nowhere, config)
	p.token = ""
	p.fails("plan", refused, "'acl:write'")
	p.token = token
	out := p.must("apply")
	once, fleet := p.attribute("muster_invitation.once", "invitation"), p.attribute("muster_invitation.fleet", "invitation")
	hides(t, out, once, fleet)

	heir := newProject(t, a.URL(), nowhere, config)
	heir.token = token
	heir.must("import", "muster_invitation.once", p.attribute("muster_invitation.once", "id"))
	heir.must("plan", "-detailed-exitcode", "-target=muster_invitation.once")
	heir.fails("import muster_invitation.fleet none", "non-existent")

	for name, invitation := range map[string]string{"a": once, "b": fleet, "c": fleet} {
		if err := join(t, invitation, name); err != nil {
			t.Fatal(err)
		}
	}
	says(t, p.must("apply"), "muster_invitation.fleet will be created", "1 added, 0 changed, 0 destroyed")
	if status := p.attribute("muster_invitation.once", "status"); status != "ended" {
		t.Errorf("the status is %q", status)
	}
	fleet = p.attribute("muster_invitation.fleet", "invitation")
	says(t, p.must("destroy"), "2 destroyed")
	if join(t, fleet, "d") == nil {
		t.Error("a destroyed invitation has let a machine in")
	}
}
