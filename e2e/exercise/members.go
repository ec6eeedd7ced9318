package exercise

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

// keyring changes the gossip key by each API and changes it back. It leaves one more key installed.
func (r *Round) keyring() {
	body := func(name string) string {
		return `{"Key": "` + base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%32s", name)) + `"}`
	}
	consul, nomad := r.consulOf(r.leader), r.nomadOf(r.leader)
	for _, way := range []struct {
		api                  api
		install, use, remove string
	}{
		{r.consul, "POST /v1/operator/keyring", "PUT /v1/operator/keyring", "DELETE /v1/operator/keyring"},
		{consul, "POST /v1/muster/operator/keyring", "PUT /v1/muster/operator/keyring", "DELETE /v1/muster/operator/keyring"},
		{nomad, "PUT /v1/agent/keyring/install", "PUT /v1/agent/keyring/use", "PUT /v1/agent/keyring/remove"},
	} {
		way.api.send(way.install, body("gone"))
		way.api.send(way.use, body("gone"))
		way.api.send(way.use, `{"Key": "`+gossipKey+`"}`)
		way.api.send(way.remove, body("gone"))
	}
	r.consul.send("POST /v1/operator/keyring", body(r.name))
	r.note(Reading{Local: true}, "/v1/operator/keyring?local-only=true")
}

// guests are agents that joined for one round and were killed. They ran the client's binary.
type guests struct {
	member string // the name of a Consul client
	nodeID string // of a Nomad client
}

func (r *Round) startGuests() guests {
	failing := r.joinGuest("failing-ROUND")
	leaving := r.joinGuest("leaving-ROUND")
	r.consulOf(leaving).send("PUT /v1/agent/leave", "")
	failing.Kill()
	return guests{failing.Config.Node, r.drainGuest()}
}

func (r *Round) joinGuest(name string) *Agent {
	guest := NewAgent(r.t, Config{Datacenter: r.leader.Config.Datacenter, Node: r.fill(name), Consul: `acl { tokens { agent_recovery = "` + root + `" } }`})
	guest.Run(r.client.Binary)
	agenttest.Eventually(r.t, "the guest to listen", func() bool {
		_, err := guest.Client(root).Agent().Version()
		return err == nil
	})
	r.consulOf(guest).send("PUT /v1/agent/join/"+agenttest.Loopback(r.leader.Ports.Gossip), "")
	r.consul.await("/v1/health/node/"+name, `"passing"`)
	return guest
}

// drainGuest starts a Nomad client in a pool of its own, drains a task from it, kills it and returns its ID.
func (r *Round) drainGuest() string {
	guest := agenttest.NewNomadProcess(r.t, schedulerClient, agenttest.NomadACL, agenttest.ServedBy(r.leader.API), r.fill(`name = "drained-ROUND"
		client { node_pool = "guests" }`))
	guest.Binary = r.client.Binary
	guest.Start()

	r.nomad.await("/v1/nodes", "drained-ROUND") // its pool is made with it
	r.register("PUT /v1/jobs", sleeper("drained", `node_pool = "guests"`))
	node := r.awaitRunning("drained", 0).NodeID
	api{guest.API, r, true}.send("PUT /v1/agent/servers?address="+agenttest.Loopback(r.leader.Ports.Cluster), "")
	r.nomad.send("PUT /v1/node/"+node+"/evaluate", "")
	r.nomad.send("PUT /v1/node/"+node+"/drain", `{"DrainSpec": {"Deadline": 3600000000000}, "Meta": {"why": "ROUND"}}`)
	r.nomad.await("/v1/node/"+node, `"Status":"complete"`)
	r.purge("drained")
	guest.Kill()
	return node
}

// forget waits until the leader has missed the guests, and removes what is left of them.
func (r *Round) forget(g guests) {
	r.consul.await("/v1/health/node/"+g.member, `"critical"`)
	r.consulOf(r.leader).send("PUT /v1/agent/force-leave/"+g.member, "")
	r.consul.awaitNo("/v1/catalog/nodes", g.member)
	r.consul.awaitNo("/v1/catalog/nodes", "leaving-ROUND")
	r.nomadOf(r.leader).send("PUT /v1/agent/force-leave?prune=true&node="+g.member, "")
	r.consulOf(r.leader).awaitNo("/v1/agent/members", g.member)
	r.nomad.await("/v1/node/"+g.nodeID, `"Status":"down"`)
	r.nomad.send("PUT /v1/node/"+g.nodeID+"/purge", "")
}

// Peers takes follower, one of three or more servers, out of Raft by each API, and has it join again.
// It passes the leadership to it and back.
// If follower is the only server of the last release, the feature level rises while it is out.
func (r *Round) Peers(follower *Agent) {
	id := r.peerID(follower)
	for _, a := range []api{r.consul, r.nomad} {
		follower.Stop()
		a.send("DELETE /v1/operator/raft/peer?id="+id, "")
		r.consul.awaitNo("/v1/operator/raft/configuration", id)
		follower.Run(follower.Binary)
		r.AwaitVoter(follower)
	}
	r.nomadOf(r.leader).send("PUT /v1/agent/join?address="+agenttest.Loopback(follower.Ports.Gossip), "").Want(http.StatusOK, `"num_joined":1`)
	r.nomad.send("PUT /v1/operator/raft/transfer-leadership?id="+id, "")
	r.awaitLeader(follower)
	r.Lead()
}

// Lead makes the round's leader lead.
func (r *Round) Lead() {
	r.AwaitVoter(r.leader)
	r.consul.send("POST /v1/operator/raft/transfer-leader?id="+r.peerID(r.leader), "")
	r.awaitLeader(r.leader)
}

func (r *Round) awaitLeader(server *Agent) {
	for _, a := range []*Agent{server, r.client} {
		r.consulOf(a).await("/v1/status/leader", agenttest.Loopback(server.Ports.Cluster))
	}
	r.consul.await("/v1/catalog/nodes?consistent", server.Config.Node)
}

// AwaitVoter returns once server is a healthy voter.
func (r *Round) AwaitVoter(server *Agent) {
	server.AwaitAPIs()
	agenttest.Eventually(r.t, server.Config.Node+" to be a healthy voter", func() bool {
		operator := r.client.Client(root).Operator()
		// Autopilot's view may be a second old, and from before the server was removed.
		raft, err := operator.RaftGetConfiguration(nil)
		if err != nil || !slices.ContainsFunc(raft.Servers, func(s *consul.RaftServer) bool { return s.Node == server.Config.Node && s.Voter }) {
			return false
		}
		state, err := operator.AutopilotServerHealth(nil)
		if err != nil {
			return false
		}
		for _, s := range state.Servers {
			if s.Name == server.Config.Node {
				return s.Voter && s.Healthy
			}
		}
		return false
	})
}

func (r *Round) peerID(server *Agent) string {
	var self struct{ Config struct{ NodeID string } }
	server.Do(root, "GET", "/v1/agent/self", nil).Into(&self)
	return self.Config.NodeID
}
