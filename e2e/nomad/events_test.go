package nomad_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

func TestACLEventsHoldNoSecretAndReachOnlyManagers(t *testing.T) {
	a := agenttest.StartNomad(t, agenttest.NomadACL)
	a.BootstrapNomad()
	reader := a.NomadToken("readers", `namespace "default" { policy = "read" }`)
	// follow returns the function that gives the stream's next event, from the oldest that the server holds.
	follow := func(secret string) (next func() api.Event) {
		frames, err := a.Nomad(secret).EventStream().Stream(t.Context(), nil, 0, nil)
		if err != nil {
			t.Fatal(err)
		}
		var held []api.Event
		return func() (e api.Event) {
			if len(held) == 0 {
				frame := <-frames
				if frame.Err != nil {
					t.Fatal(frame.Err)
				}
				held = frame.Events
			}
			e, held = held[0], held[1:]
			return e
		}
	}
	var role api.ACLRole
	var token api.ACLToken
	a.Do(agenttest.Root, "PUT", "/v1/acl/role", `{"Name": "team", "Policies": [{"Name": "readers"}]}`).Into(&role)
	a.Do(agenttest.Root, "PUT", "/v1/acl/token", `{"Name": "ci", "Type": "client", "Roles": [{"Name": "team"}]}`).Into(&token)
	a.Do(agenttest.Root, "PUT", "/v1/acl/policy/spare", `{"Name": "spare", "Rules": "node { policy = \"read\" }"}`).Want(http.StatusOK)
	for _, path := range []string{"token/" + token.AccessorID, "role/" + role.ID, "policy/spare"} {
		a.Do(agenttest.Root, "DELETE", "/v1/acl/"+path, nil).Want(http.StatusOK)
	}
	task := api.NewTask("t", "raw_exec").SetConfig("command", "/bin/true")
	if _, _, err := a.Nomad(agenttest.Root).Jobs().Register(api.NewBatchJob("end", "end", "global", 50).AddTaskGroup(api.NewTaskGroup("g", 0).AddTask(task)), nil); err != nil {
		t.Fatal(err)
	}

	var seen strings.Builder
	next := follow(agenttest.Root)
	for e := next(); e.Key != "end"; e = next() {
		payload, _ := json.Marshal(e.Payload)
		seen.WriteString(e.Type + " " + e.Key + " " + string(payload) + "\n")
	}
	for _, want := range []string{
		"ACLRoleUpserted " + role.ID + ` {"ACLRole":`, "ACLTokenUpserted " + token.AccessorID + ` {"ACLToken":`, `ACLPolicyUpserted spare {"ACLPolicy":`,
		"ACLRoleDeleted " + role.ID, "ACLTokenDeleted " + token.AccessorID, "ACLPolicyDeleted spare", `"SecretID":""`, `"Rules":"node`, `"Roles":[{"ID":"` + role.ID,
	} {
		if !strings.Contains(seen.String(), want) {
			t.Errorf("no %s in:\n%s", want, &seen)
		}
	}
	for _, secret := range []string{agenttest.Root, reader, token.SecretID} {
		if strings.Contains(seen.String(), secret) {
			t.Errorf("a secret is in:\n%s", &seen)
		}
	}
	next = follow(reader)
	for e := next(); e.Key != "end"; e = next() {
		if strings.HasPrefix(string(e.Topic), "ACL") {
			t.Errorf("a reader of jobs got %+v", e)
		}
	}
}
