//go:build linux

package client_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
)

// node returns the site's only node, once it has registered.
func (s *site) node() *api.Node {
	s.Helper()
	var stubs []*api.NodeListStub
	s.eventually("the node", func() bool {
		stubs, _, _ = s.nomad.Nodes().List(nil)
		return len(stubs) == 1
	})
	n, _, err := s.nomad.Nodes().Info(stubs[0].ID, nil)
	must(s.T, err)
	return n
}

// warningsFor returns the warnings about a job's group, which its plan and its submission must share.
func (s *site) warningsFor(group string) string {
	s.Helper()
	job, err := jobspec.Parse(jobspec.Input{Source: fmt.Appendf(nil, "job \"warned\" {\ngroup \"g\" {\n%s\n}\n}\n", group)})
	must(s.T, err)
	planned, _, err := s.nomad.Jobs().Plan(job, false, nil)
	must(s.T, err)
	submitted, _, err := s.nomad.Jobs().Register(job, nil)
	must(s.T, err)
	wantEqual(s.T, "the plan's warnings", planned.Warnings, submitted.Warnings)
	return submitted.Warnings
}

func TestAJobIsWarnedOfADriverThatMusterLacks(t *testing.T) {
	t.Parallel()
	wantIn(t, start(t).warningsFor(`task "main" { driver = "qemu" }`), `driver "qemu" is not one of Muster's`)
}

func TestACloudsAttributesDecidePlacement(t *testing.T) {
	t.Parallel()
	fake := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"id": 1, "zone": "projects/1/zones/us-east1-b"}`)
	}))
	defer fake.Close()
	s := start(t, fmt.Sprintf(`client { cloud { provider = "gce", endpoint = %q } }`, fake.URL))
	wantEqual(t, "the ID", s.node().Attributes["unique.platform.gce.id"], "1")

	const inZone = "constraint {\nattribute = \"${attr.platform.gce.zone}\"\nvalue = \"us-east1-b\"\n}\n"
	wantEqual(t, "the warnings", s.warningsFor(inZone+sh("main", idle)), "")
	s.reaches("warned", "running")

	const notSpot = "constraint {\nattribute = \"${attr.platform.aws.instance-life-cycle}\"\noperator = \"!=\"\nvalue = \"spot\"\n}\n"
	wantIn(t, s.warningsFor(notSpot+sh("main", idle)), "attr.platform.aws.instance-life-cycle, but no node has", `client.cloud.provider = "aws"`)
}

func TestANodeDescribesItsOwnConsul(t *testing.T) {
	t.Parallel()
	s, consul := startBoth(t)
	s.eventually("Consul's attributes", func() bool { return s.node().Attributes["consul.dns.port"] == strconv.Itoa(consul.Ports.DNS) })
	wantEqual(t, "the address of DNS on loopback", s.node().Attributes["consul.dns.addr"], "")
}
