// Package leaktest fails a test program whose tests leave goroutines behind.
// CI also runs the race detector on every package whose tests import it.
package leaktest

import (
	"testing"

	"go.uber.org/goleak"
)

// ignored lists the goroutines that a library gives no way to stop or to wait for.
var ignored = []goleak.Option{
	// Memberlist's Shutdown does not interrupt the probe of a silent node, which ends with its interval.
	goleak.IgnoreAnyFunction("github.com/hashicorp/memberlist.(*Memberlist).probeNode"),
}

// Main is the TestMain of a concurrent package. It never returns.
func Main(m *testing.M) { goleak.VerifyTestMain(m, ignored...) }
