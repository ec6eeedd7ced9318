package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/server/servertest"
)

func volume(source string, readOnly bool) string {
	return block(fmt.Sprintf("volume %q", source), `type = "host"`, fmt.Sprintf("source = %q", source), fmt.Sprint("read_only = ", readOnly))
}

func offers(name string, readOnly bool) func(*api.Node) {
	return func(n *api.Node) {
		n.HostVolumes = map[string]*api.HostVolumeInfo{name: {Path: "/srv", ReadOnly: readOnly}}
	}
}

func TestAGroupGoesOnlyWhereItsVolumesAre(t *testing.T) {
	c := start(t, "bare")
	c.AddNode("archive", offers("data", true))
	eval := c.Run("writer", "", volume("data", false)+task(100, 100, "one"))
	for _, failure := range eval.FailedTGAllocs {
		want(t, "reasons", fmt.Sprint(failure.ConstraintFiltered), `map[host volume "data" is read-only:1 missing host volume "data":1]`)
	}
	want(t, "groups that failed", len(eval.FailedTGAllocs), 1)
	c.Run("reader", "", "count = 3\n"+volume("data", true)+task(100, 100, "one"))
	want(t, "the readers' nodes", nodesOf(c.Active("reader")), "archive archive archive")

	c.AddNode("store", offers("data", false))
	c.Await("the writer", func() bool { return nodesOf(c.Active("writer")) == "store" })
}

func TestMountingAVolumeNeedsItsRule(t *testing.T) {
	c := start(t)
	const submit, lacksBoth = `namespace "default" { policy = "write" }` + "\n", "nomad.host_volume:mount-readonly nomad.host_volume:mount-readwrite"
	spec := servertest.Job(t, "j", "", volume("certs", true)+volume("data", false)+task(100, 100, "one"))
	body := api.JobRegisterRequest{Job: spec}
	c.Do(root, "PUT", "/v1/jobs", body).Want(200)
	plain := api.JobRegisterRequest{Job: servertest.Job(t, "j", "", task(100, 100, "two"))}

	for rules, missing := range map[string]string{
		submit: lacksBoth,
		submit + `host_volume "*" { policy = "read" }`:                                           "nomad.host_volume:mount-readwrite",
		submit + `host_volume "*" { policy = "write" } host_volume "certs" { policy = "deny" }`:  "nomad.host_volume:mount-readonly",
		submit + `host_volume "*" { capabilities = ["mount-readwrite"] }`:                        "",
		submit + `host_volume "certs" { policy = "read" } host_volume "d*" { policy = "write" }`: "",
	} {
		token := c.Token(rules)
		var versions api.JobVersionsResponse
		c.Do(root, "PUT", "/v1/jobs", body).Want(200)
		c.Do(root, "GET", "/v1/job/j/versions", nil).Into(&versions)
		c.Do(token, "PUT", "/v1/jobs", plain).Want(200)
		c.Do(token, "PUT", "/v1/validate/job", body).Want(200)
		for _, call := range []struct {
			path string
			body any
		}{{"/v1/job/j/revert", api.JobRevertRequest{JobVersion: *versions.Versions[0].Version}}, {"/v1/jobs", body}, {"/v1/job/j", body}, {"/v1/job/j/plan", body}} {
			reply := c.Do(token, "PUT", call.path, call.body)
			want(t, call.path+" with "+rules, strings.ReplaceAll(strings.Join(reply.Header.Values(wire.MissingHeader), " "), ",", ""), missing)
			if missing == "" {
				reply.Want(200)
			} else {
				reply.Want(403, "to allow: ", "host_volume")
			}
		}
	}

	elsewhere := c.Token(`namespace "other" { policy = "write" }`)
	c.Do(elsewhere, "PUT", "/v1/jobs?namespace=default", body).Want(403, "submit-job", `"certs"`, `"data"`)

	// Whoever may not read the job learns nothing of its volumes by reverting.
	c.Do(root, "PUT", "/v1/jobs", plain).Want(200)
	var versions api.JobVersionsResponse
	c.Do(root, "GET", "/v1/job/j/versions", nil).Into(&versions)
	blind := c.Token(`namespace "default" { capabilities = ["submit-job"] }`)
	reply := c.Do(blind, "PUT", "/v1/job/j/revert", api.JobRevertRequest{JobVersion: *versions.Versions[1].Version})
	reply.Want(403, "mount-readwrite")
	want(t, "it names a volume", strings.Contains(reply.Body, "certs"), false)
}
