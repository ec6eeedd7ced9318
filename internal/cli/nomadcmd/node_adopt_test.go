package nomadcmd

import (
	"net/http"
	"strings"
	"testing"

	"muster/internal/api/link"
	"muster/internal/api/route/routetest"
	"muster/internal/cli/command"
	"muster/internal/nomad/server/servertest"
)

func TestANodeIsAdoptedOnlyWhenNamedAndConfirmed(t *testing.T) {
	c := servertest.New(t)
	ids := map[string]string{}
	for _, name := range []string{"first", "second"} {
		n := servertest.NewNode(name, c.Link)
		ids[name] = n.ID
		if _, err := n.Link.Call(t.Context(), link.Call{Method: http.MethodPut, Path: "/v1/muster/node/registration?holding", Body: n.Node}, nil); err == nil {
			t.Fatal("a node of another cluster was registered")
		}
	}
	reader := c.Token(`node { policy = "read" }`)
	for _, step := range []struct {
		token, args, answer string
		code                int
		says                string
		nodes               int
	}{
		{reader, "", "", 0, ids["second"], 0},
		{reader, "-yes -all", "", 1, "Permission denied", 0},
		{routetest.Root, "-yes zz", "", 1, "0 waiting nodes", 0},
		{routetest.Root, ids["first"], "n\n", 1, "Not confirmed", 0},
		{routetest.Root, ids["first"][:8], "y\n", 0, "adopted", 1},
		{routetest.Root, "-yes -all", "", 0, ids["second"], 2},
		{routetest.Root, "", "", 0, "No node waits", 2},
	} {
		var out strings.Builder
		args := append([]string{"adopt", "-address", c.URL, "-token", step.token}, strings.Fields(step.args)...)
		code := nodeCommand.Run(args, command.Terminal{Stdin: strings.NewReader(step.answer), Stdout: &out, Stderr: &out})
		nodes, _, err := c.API.Nodes().List(nil)
		c.Must(err)
		if code != step.code || !strings.Contains(out.String(), step.says) || len(nodes) != step.nodes {
			t.Errorf("adopt %s: exit code %d, and %d nodes:\n%s", step.args, code, len(nodes), &out)
		}
	}
}
