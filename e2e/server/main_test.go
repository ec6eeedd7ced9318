// Package server_test tests one whole agent from the outside.
package server_test

import (
	"flag"
	"testing"

	"muster/internal/agent/agenttest"
)

const root = agenttest.Root

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	agenttest.Main(m)
}
