//go:build linux && clients

package client_test

import "testing"

func testAContainersDevices(t *testing.T, e *dockerEngine) {
	dir, setting := twoCards(t)
	s, _ := withFakeGPUs(t, e.plugin(), setting)
	s.submit("card", service, dockerTask("main", stoppable+tellCards(dir)+loop, oneCard))
	s.holds(s.reaches("card", "running"), stdout, "fast a a 3\n")

	// This engine lacks the NVIDIA runtime, and says so.
	s.submit("gpu", service, once, dockerTask("main", stoppable+loop, "resources {\ndevice \"gpu\" {}\n}"))
	wantIn(t, eventLog(s.ends("gpu", "failed"), "main"), "runtime", "nvidia")
}
