package client

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// releasedState has every field of an allocation's state, under the names with which the first release stores them.
const releasedState = `{
	"Admitted": true, "Ending": true, "Ended": "2026-01-02T03:04:05Z", "Advertised": true, "StopOrdered": true,
	"Verdict": {"DeploymentID": "d", "Since": "2026-01-02T03:04:05Z", "Healthy": true, "Time": "2026-01-02T03:04:05Z"},
	"InConsul": {"id": "web"}, "ConsulTokens": {"task/web": "token"},
	"Tasks": {"web": {
		"State": "running", "Run": 2, "Built": true, "Downloaded": 1, "Began": true, "Boot": "b",
		"Attempts": {"Count": 1, "Since": "2026-01-02T03:04:05Z"}, "NotBefore": "2026-01-02T03:04:05Z",
		"Renewals": {"default": "2026-01-02T03:04:05Z"}, "Tmpfs": true, "LostArtifacts": [0],
		"Samples": {"local/a": {"list": null}}, "Restart": {"Failure": true}, "Untold": ["local/a"]
	}}
}`

func TestTheJournalKnowsEveryReleasedField(t *testing.T) {
	decoder := json.NewDecoder(strings.NewReader(releasedState))
	decoder.DisallowUnknownFields()
	var state allocState
	if err := decoder.Decode(&state); err != nil {
		t.Fatal(err)
	}
	if state.Health.DeploymentID != "d" || !slices.Equal(state.Tasks["web"].PendingChanges, []string{"local/a"}) {
		t.Errorf("read the health %+v and the task %+v", state.Health, state.Tasks["web"])
	}
}
