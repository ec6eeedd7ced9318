package wire

import (
	"fmt"
	"testing"
)

func TestRedact(t *testing.T) {
	const id = "F795ff35-982d-4410-91bf-28bd641600a8"
	for format, want := range map[string]string{
		"GET /v1/query/%s/execute":    "{id}",
		"PUT /v1/session/destroy/%s":  "{id}",
		"DNS _%s._tcp.Query.consul.":  "{id}",
		"DNS %s.node.consul.":         id,
		"GET /v1/node/%s/allocations": id,
	} {
		if got := Redact(fmt.Sprintf(format, id)); got != fmt.Sprintf(format, want) {
			t.Errorf("%s: got %s, want %s in it", format, got, want)
		}
	}
}
