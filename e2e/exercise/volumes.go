package exercise

import (
	"fmt"
	"net/http"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// hostVolumes leaves a volume with a claim on it, and a job whose disk has migrated. It needs feature level 2.
func (r *Round) hostVolumes() {
	const create = "/v1/volume/host/create"
	first := r.nomad.Do(root, "PUT", create, r.fill(`{"Volume": {"Name": "ROUND", "Constraints": [{"LTarget": "${node.pool}", "RTarget": "default"}]}}`))
	if lacksHostVolumes(first.Status, first.Body) {
		return
	}
	var reply nomad.HostVolumeCreateResponse
	first.Into(&reply)
	send := r.nomad.send
	send("PUT "+create, fmt.Sprintf(`{"Volume": {"ID": %q, "Parameters": {"mode": "0755"}}}`, reply.Volume.ID))
	send("PUT /v1/volume/host/register", fmt.Sprintf(`{"Volume": {"Name": "gone", "NodeID": %q, "HostPath": %q}}`, reply.Volume.NodeID, r.t.TempDir())).Into(&reply)
	send("DELETE /v1/volume/host/"+reply.Volume.ID, "")

	job := r.fill("stored-ROUND")
	source := strings.Replace(sleeper(job, ""), "restart {", `ephemeral_disk { migrate = true }
    volume "data" {
      source = "ROUND"
      sticky = true
    }
    restart {`, 1)
	r.register("PUT /v1/jobs", source)
	r.awaitRunning(job, 0)
	var claims []nomad.TaskGroupHostVolumeClaim
	send("GET /v1/volumes/claims?job_id="+job, "").Into(&claims)
	send("DELETE /v1/volumes/claim/"+claims[0].ID, "")
	r.register("PUT /v1/jobs", strings.Replace(source, `"600"`, `"601"`, 1))
	r.awaitRunning(job, 1)
	send("DELETE /v1/job/"+job, "")
	r.awaitEnded("/v1/job/" + job + "/allocations")
	r.note(Reading{Nomad: true}, "/v1/volumes/claims")
}

// lacksHostVolumes reports whether a refusal comes of an agent that is older.
func lacksHostVolumes(status int, body string) bool {
	return status == http.StatusNotImplemented || status == http.StatusNotFound || strings.Contains(body, "upgrade")
}
