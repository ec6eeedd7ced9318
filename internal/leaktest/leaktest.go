// Package leaktest fails a test program whose tests leave goroutines behind.
package leaktest

import (
	"testing"

	"go.uber.org/goleak"
)

// Main is the TestMain of a concurrent package. It never returns.
func Main(m *testing.M) {
	goleak.VerifyTestMain(m)
}
