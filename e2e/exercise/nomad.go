package exercise

import (
	"fmt"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

// variables leaves the round's variables under another root key than those of earlier rounds.
func (r *Round) variables() {
	send := r.nomad.send
	const keys = "/v1/operator/keyring/keys"
	rotate := func(query string) string {
		var reply struct{ Key nomad.RootKeyMeta }
		send("PUT /v1/operator/keyring/rotate"+query, "").Into(&reply)
		return reply.Key.KeyID
	}
	publishIn := func(wait time.Duration) string { return fmt.Sprint("?publish_time=", time.Now().Add(wait).UnixNano()) }

	send("PUT /v1/var/ROUND/moved", `{"Items": {"a": "b"}}`)
	rotate("?full=true")
	r.nomad.awaitNo(keys, "rekeying")
	send("DELETE /v1/operator/keyring/key/"+rotate(publishIn(time.Hour)), "")
	rotate(publishIn(time.Second))
	r.nomad.awaitNo(keys, "prepublished")

	send("PUT /v1/var/ROUND/db", `{"Items": {"password": "secret of ROUND"}}`)
	send("PUT /v1/var/ROUND/leader?lock-acquire", `{"Items": {"who": "me"}, "Lock": {"TTL": "24h", "LockDelay": "15s"}}`)
	var locked nomad.Variable
	send("PUT /v1/var/gone?lock-acquire", `{"Items": {"a": "b"}, "Lock": {"TTL": "24h"}}`).Into(&locked)
	send("PUT /v1/var/gone?lock-renew", `{"Lock": {"ID": "`+locked.Lock.ID+`"}}`)
	send("PUT /v1/var/gone?lock-release", `{"Lock": {"ID": "`+locked.Lock.ID+`"}}`)
	send("DELETE /v1/var/gone", "")
	r.note(Reading{Nomad: true}, "/v1/var/ROUND/db", "/v1/var/ROUND/moved", "/v1/var/ROUND/leader", "/v1/vars", keys, "/.well-known/jwks.json")
}

// schedulerSettings writes namespaces, node pools, autopilot's settings and what an operator may set on the client's node.
func (r *Round) schedulerSettings() {
	send := r.nomad.send
	send("PUT /v1/namespace/ROUND", `{"Name": "ROUND", "Description": "a team", "Meta": {"a": "b"}}`)
	send("PUT /v1/namespace", `{"Name": "gone"}`)
	send("DELETE /v1/namespace/gone", "")
	send("PUT /v1/node/pool/ROUND", `{"Name": "ROUND", "Description": "spare", "Meta": {"a": "b"}}`)
	send("PUT /v1/node/pools", `{"Name": "gone"}`)
	send("DELETE /v1/node/pool/gone", "")

	const autopilot = `{"LastContactThreshold": "5s", "MaxTrailingLogs": %d, "ServerStabilizationTime": "100ms"}`
	send("PUT /v1/operator/autopilot/configuration", fmt.Sprintf(autopilot, 1000))
	r.consul.send("PUT /v1/operator/autopilot/configuration", fmt.Sprintf(autopilot, 100*len(r.name)))
	r.note(Reading{}, "/v1/operator/autopilot/configuration")

	var self struct {
		Stats struct{ Client map[string]string }
	}
	send("GET /v1/agent/self", "").Into(&self)
	node := "/v1/node/" + self.Stats.Client["node_id"]
	send("PUT /v1/client/metadata", `{"Meta": {"rack": "ROUND"}}`)
	r.nomad.await(node, `"rack":"ROUND"`)
	send("PUT "+node+"/eligibility", `{"Eligibility": "ineligible"}`)
	send("PUT "+node+"/eligibility", `{"Eligibility": "eligible"}`)
	r.note(Reading{Nomad: true}, "/v1/namespaces", "/v1/node/pools", node)
}
