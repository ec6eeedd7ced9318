package exercise

import (
	"bytes"
	"net/http"
	"time"

	"github.com/fxamacker/cbor/v2"

	"muster/internal/agent/agenttest"
)

// Restore saves the state and restores it through the scheduler's API. Raft then writes a snapshot, and sends it to each follower.
func (r *Round) Restore() {
	r.nomad.sendVerbatim(root, "PUT /v1/operator/snapshot", r.nomad.send("GET /v1/operator/snapshot", "").Body)
}

// Compact is Restore through the Consul API.
func (r *Round) Compact() {
	r.consul.sendVerbatim(root, "PUT /v1/snapshot", r.consul.send("GET /v1/snapshot", "").Body)
}

// Expire has the leader reap a token, drop a retired root and free a variable's lock. Those timers
// run for up to an hour, so it restores a snapshot in which their times have been moved.
// A restore gives every server the same state: compare theirs before it.
func (r *Round) Expire() { r.withCSINode(r.expire) }

func (r *Round) expire() {
	token := r.consul.idOf("PUT /v1/acl/token", `{"ExpirationTTL": "1h"}`)
	r.nomad.send("PUT /v1/var/expiring-ROUND?lock-acquire", `{"Items": {"a": "b"}, "Lock": {"TTL": "1h"}}`)
	r.RotateRoot()

	state := StateOf(r.leader.API)
	yesterday := time.Now().Add(-24 * time.Hour).UTC().Format(time.RFC3339)
	r.edit(state.Tables["acl-tokens"], "AccessorID", token, func(token row) { r.set(token, "ExpirationTime", yesterday) })
	r.edit(state.Tables["ca-roots"], "Active", false, func(root row) { r.set(root, "NeededUntil", yesterday) })
	r.edit(state.Tables["variables"], "Path", r.fill("expiring-ROUND"), func(variable row) {
		var lock row
		check(r.t, cbor.Unmarshal(variable["Lock"], &lock))
		r.set(lock, "TTL", time.Millisecond)
		r.set(lock, "Delay", time.Millisecond)
		r.set(variable, "Lock", lock)
	})
	r.consul.sendVerbatim(root, "PUT /v1/snapshot", state.archive(r.t))

	r.consul.awaitNo("/v1/connect/ca/roots", `"Active":false`)
	r.nomad.awaitNo("/v1/var/expiring-ROUND", `"TTL"`)
	r.nomad.Do(root, "DELETE", r.fill("/v1/var/expiring-ROUND"), nil).Want(http.StatusNoContent)
	agenttest.Eventually(r.t, "the expired token to be reaped", func() bool { // no route shows it meanwhile
		return len(r.find(StateOf(r.leader.API).Tables["acl-tokens"], "AccessorID", token)) == 0
	})
}

// A row is a stored map whose values stay encoded.
type row map[string]cbor.RawMessage

func (r *Round) set(in row, field string, value any) { in[field] = r.cbor(value) }

func (r *Round) cbor(value any) cbor.RawMessage {
	encoded, err := cbor.Marshal(value)
	check(r.t, err)
	return encoded
}

// find returns, by their places, the rows whose field has that value.
func (r *Round) find(rows []cbor.RawMessage, field string, value any) map[int]row {
	found := map[int]row{}
	for i, encoded := range rows {
		var decoded row
		check(r.t, cbor.Unmarshal(encoded, &decoded))
		if bytes.Equal(decoded[field], r.cbor(value)) {
			found[i] = decoded
		}
	}
	return found
}

// edit changes the rows whose field has that value. There must be one.
func (r *Round) edit(rows []cbor.RawMessage, field string, value any, change func(row)) {
	found := r.find(rows, field, value)
	if len(found) == 0 {
		r.t.Fatalf("no row has the %s %v", field, value)
	}
	for i, decoded := range found {
		change(decoded)
		rows[i] = r.cbor(decoded)
	}
}
