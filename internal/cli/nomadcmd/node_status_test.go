//go:build unix

package nomadcmd

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/cli/command"
)

func TestWithoutTotalsTheVisibleAllocationsAreAddedUp(t *testing.T) {
	agent := agenttest.StartNomad(t, agenttest.NomadClient)
	awaitNode(t, agent.API)
	if code := runJob(agent.API, 1, io.Discard); code != 0 {
		t.Fatalf("job run exited with %d", code)
	}
	routes := http.NewServeMux()
	routes.Handle("/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: agenttest.Loopback(agent.Ports.HTTP)}))
	routes.Handle("/v1/muster/", http.NotFoundHandler())
	likeNomad := httptest.NewServer(routes)
	defer likeNomad.Close()

	var out strings.Builder
	code := nodeCommand.Run([]string{"status", "-address", likeNomad.URL, "-self"}, command.Terminal{Stdout: &out, Stderr: &out})
	if want := regexp.MustCompile(`100/4000 MHz +300 MiB/4.0 GiB +300 MiB/.*\nThis server gives no totals`); code != 0 || !want.MatchString(out.String()) {
		t.Errorf("exit code %d:\n%s", code, &out)
	}
}
