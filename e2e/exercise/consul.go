package exercise

import (
	"fmt"
	"net/http"

	"muster/internal/agent/agenttest"
)

// Keys writes keys and sessions. Those that stay are of a node that no agent runs, so that they last wherever the data goes.
func (r *Round) Keys() {
	send, idOf := r.consul.send, r.consul.idOf
	send("PUT /v1/kv/ROUND/text?flags=18446744073709551615", "grüße from ROUND")
	send("PUT /v1/kv/ROUND/bytes", "\x00\xff\xfe")
	send("PUT /v1/kv/ROUND/gone", "x")
	send("DELETE /v1/kv/ROUND/gone", "")
	send("PUT /v1/kv/ROUND/tree/gone?cas=0", "x").Want(http.StatusOK, "true")
	send("DELETE /v1/kv/ROUND/tree/?recurse", "")
	send("PUT /v1/txn", `[{"KV": {"Verb": "set", "Key": "ROUND/txn", "Value": "MQ=="}}, {"KV": {"Verb": "cas", "Key": "ROUND/empty", "Index": 0}},
		{"Node": {"Verb": "set", "Node": {"Node": "holder-ROUND", "Address": "192.0.2.1"}}}]`)

	const session = `{"Name": "ROUND", "Node": "holder-ROUND", "NodeChecks": [], "TTL": "24h", "LockDelay": "60s"}`
	kept, ended := idOf("PUT /v1/session/create", session), idOf("PUT /v1/session/create", session)
	send("PUT /v1/session/renew/"+kept, "")
	send("PUT /v1/kv/ROUND/locked?acquire="+kept, "held").Want(http.StatusOK, "true")
	send("PUT /v1/kv/ROUND/released?acquire="+kept, "held").Want(http.StatusOK, "true")
	send("PUT /v1/kv/ROUND/released?release="+kept, "freed").Want(http.StatusOK, "true")
	send("PUT /v1/kv/ROUND/delayed?acquire="+ended, "freed").Want(http.StatusOK, "true")
	send("PUT /v1/session/destroy/"+ended, "")
	r.note(Reading{}, "/v1/kv/ROUND/?recurse", "/v1/session/list")
}

func (r *Round) catalog() {
	send := r.consul.send
	send("PUT /v1/catalog/register", `{"Node": "ROUND", "Address": "192.0.2.2", "TaggedAddresses": {"wan": "198.51.100.2"}, "NodeMeta": {"rack": "a"},
		"Service": {"ID": "db-1", "Service": "db-ROUND", "Tags": ["main"], "Port": 5432, "Meta": {"version": "17"}, "Weights": {"Passing": 3, "Warning": 1}},
		"Check": {"CheckID": "ping", "Name": "Ping", "ServiceID": "db-1", "Status": "warning", "Output": "slow", "Definition": {"TCP": "192.0.2.2:5432", "Interval": "10s"}}}`)
	send("PUT /v1/catalog/register", `{"Node": "ROUND", "SkipNodeUpdate": true, "Address": "192.0.2.2", "Service": {"Kind": "connect-proxy", "Service": "db-proxy", "Port": 21000,
		"Proxy": {"DestinationServiceName": "db-ROUND", "Upstreams": [{"DestinationName": "web", "LocalBindPort": 9000}]}}}`)
	send("PUT /v1/catalog/register", `{"Node": "gone", "Address": "192.0.2.3"}`)
	send("PUT /v1/catalog/deregister", `{"Node": "gone"}`)
	send("PUT /v1/coordinate/update", `{"Node": "ROUND", "Coord": {"Vec": [0.01, 0, 0, 0, 0, 0, 0, 0.02], "Error": 0.5, "Height": 0.001}}`)
	r.consul.await("/v1/coordinate/node/ROUND", "0.02")
	send("PUT /v1/event/fire/ROUND", "payload")
	r.note(Reading{}, "/v1/catalog/node/ROUND", "/v1/health/service/db-ROUND", "/v1/health/connect/db-ROUND", "/v1/coordinate/node/ROUND")
}

func (r *Round) queries() {
	send, idOf := r.consul.send, r.consul.idOf
	query := idOf("POST /v1/query", `{"Name": "find-ROUND", "Service": {"Service": "db-ROUND"}}`)
	send("PUT /v1/query/"+query, `{"Name": "find-ROUND", "Service": {"Service": "db-ROUND", "Tags": ["main"], "Failover": {"Datacenters": ["dc2"]}}, "DNS": {"TTL": "10s"}}`)
	send("DELETE /v1/query/"+idOf("POST /v1/query", `{"Name": "gone", "Service": {"Service": "gone"}}`), "")
	r.note(Reading{}, "/v1/query")
}

func (r *Round) mesh() {
	send := r.consul.send
	send("PUT /v1/config", `{"Kind": "service-defaults", "Name": "db-ROUND", "Protocol": "tcp", "Meta": {"team": "data"}}`)
	send("PUT /v1/config", `{"Kind": "service-defaults", "Name": "gone"}`)
	send("DELETE /v1/config/service-defaults/gone", "")
	send("PUT /v1/connect/intentions/exact?source=web&destination=db-ROUND", `{"Action": "allow", "Description": "ROUND"}`)
	send("PUT /v1/connect/intentions/exact?source=gone&destination=db-ROUND", `{"Action": "deny"}`)
	send("DELETE /v1/connect/intentions/exact?source=gone&destination=db-ROUND", "")
	intention := r.consul.idOf("POST /v1/connect/intentions", `{"SourceName": "web", "DestinationName": "gone", "Action": "allow"}`)
	send("PUT /v1/connect/intentions/"+intention, `{"SourceName": "web", "DestinationName": "gone", "Action": "deny"}`)
	send("DELETE /v1/connect/intentions/"+intention, "")
	r.configureCA("", 10*len(r.name))
	r.note(Reading{}, "/v1/config/service-defaults", "/v1/connect/intentions", "/v1/connect/ca/configuration", "/v1/connect/ca/roots")
}

func (r *Round) configureCA(query string, leafHours int) {
	r.consul.send("PUT /v1/connect/ca/configuration"+query, fmt.Sprintf(`{"Provider": "consul", "Config": {"LeafCertTTL": "%dh", "RootCertTTL": %q}}`, leafHours, century))
}

// RotateRoot gives the mesh a new root. The leader drops the old one within days.
func (r *Round) RotateRoot() { r.configureCA("?rotate", 24) }

// agent registers with the client agent, which passes each change on to the catalog and keeps it in its own files.
func (r *Round) agent() {
	send := r.consul.send
	checks := "/v1/health/node/" + r.client.Config.Node
	send("PUT /v1/agent/service/register", `{"Name": "local-ROUND", "Port": 8080, "Tags": ["a"], "Meta": {"b": "c"}, "Connect": {"SidecarService": {"Checks": [{"TTL": "1h"}]}}}`)
	send("PUT /v1/agent/check/register", `{"Name": "disk-ROUND", "TTL": "`+century+`", "Notes": "by hand"}`)
	r.consul.await(checks, "disk-ROUND")
	send("PUT /v1/agent/check/pass/disk-ROUND", "")
	send("PUT /v1/agent/check/fail/disk-ROUND", "")
	send("PUT /v1/agent/check/update/disk-ROUND", `{"Status": "passing", "Output": "empty"}`)
	send("PUT /v1/agent/check/warn/disk-ROUND?note=filling-ROUND", "")
	r.consul.await(checks, "filling-ROUND")

	send("PUT /v1/agent/service/register", `{"Name": "gone"}`)
	send("PUT /v1/agent/service/maintenance/gone?enable=true", "")
	send("PUT /v1/agent/maintenance?enable=true", "")
	r.consul.await(checks, "_node_maintenance")
	send("PUT /v1/agent/maintenance?enable=false", "")
	send("PUT /v1/agent/service/deregister/gone", "")
	r.consul.awaitNo(checks, "_maintenance")
	r.consul.awaitNo(checks, "gone")

	r.reportCheck()

	send("PUT /v1/agent/token/dns", `{"Token": "`+r.secret+`"}`)
	send("PUT /v1/agent/reload", "")
	r.nomad.send("PUT /v1/agent/reload", "")
	r.consul.await("/v1/catalog/service/local-ROUND", "8080")
	r.note(Reading{Local: true}, "/v1/agent/services", "/v1/agent/checks?filter=Notes==%22by+hand%22", "/v1/muster/agent/slots")
}

// reportCheck has the agent report a check's status as its node, which it does once the check's token has been deleted.
func (r *Round) reportCheck() {
	send := r.consul.send
	checks := "/v1/health/node/" + r.client.Config.Node
	var token secretToken
	send("PUT /v1/acl/token", `{"Local": true, "NodeIdentities": [{"NodeName": "`+r.client.Config.Node+`", "Datacenter": "dc1"}]}`).Into(&token)
	r.consul.sendAs(token.SecretID, "PUT /v1/agent/check/register", `{"Name": "orphan", "TTL": "1h"}`)
	r.consul.await(checks, "orphan")
	send("DELETE /v1/acl/token/"+token.AccessorID, "")
	send("PUT /v1/agent/check/pass/orphan?note=reported", "")
	r.consul.await(checks, "reported")
	send("PUT /v1/agent/check/deregister/orphan", "")
	r.consul.awaitNo(checks, "orphan")
}

// Secondary takes the steps of a secondary datacenter, after the primary's ACLs of the same name.
// It returns once the round's token has been copied, and the datacenter can sign.
func (r *Round) Secondary() {
	r.Keys()
	r.deleteMethod()
	r.consul.send("PUT /v1/muster/replica/adopt", "")
	r.consul.await("/v1/acl/role/name/ROUND", `"Policies"`)
	r.consul.await("/v1/acl/tokens?role="+r.consul.idOf("GET /v1/acl/role/name/ROUND", ""), "reader")
	agenttest.Eventually(r.t, "the token's copy to work", func() bool {
		return r.consul.Do(r.secret, "GET", r.fill("/v1/kv/ROUND/text"), nil).Status == http.StatusOK
	})
	r.consul.await("/v1/agent/connect/ca/leaf/ROUND", "CERTIFICATE")
	r.note(Reading{}, "/v1/acl/policy/name/ROUND", "/v1/acl/roles", "/v1/config/service-defaults", "/v1/connect/intentions")
}
