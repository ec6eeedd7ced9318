//go:build linux

package supervisor

import (
	"log"
	"os"
	"testing"

	"muster/internal/lib/leaktest"
)

func TestMain(m *testing.M) {
	RunIfInvoked()
	if name := os.Getenv(asAgent); name != "" {
		if err := startAndLeave(os.Args[1], name); err != nil {
			log.Fatal(err)
		}
		return
	}
	leaktest.Main(m)
}
