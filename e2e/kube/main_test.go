//go:build kube

// Package kube_test installs the Helm chart into a real API server and runs its pods as local processes.
// It needs root, and etcd, kube-apiserver, kubectl and helm on PATH.
package kube_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/kube/kubetest"
)

// scenarios share one control plane, and run at once, each in the namespace of its name.
var scenarios = map[string]func(*release){
	"install":   freshInstall,
	"apply":     templateAndApply,
	"upgrade":   upgrade,
	"later":     aclsLater,
	"reinstall": reinstall,
	"lost":      lostSecret,
	"killed":    killedAtEachStep,
	"racing":    initsAtOnce,
	"own":       ownSecrets,
	"version":   versionMismatch,
	"window":    noWindow,
	"released":  fromTheRelease,
	"names":     namesWithoutACLs,
	"mesh":      injectAndSync,
	"gateway":   ingressGateway,
	"consul":    followTheGuide,
}

func TestKubernetes(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "muster")
	build := exec.Command("go", "build", "-ldflags=-s", "-o", binary, "muster/cmd/muster")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	node := kubetest.NewNode(t, kubetest.Start(t), binary)
	node.AddImage(releaseImage, agenttest.Release(t))
	// They mostly wait, so t.Parallel's limit of one for each core would only make them slow.
	var running sync.WaitGroup
	for name, scenario := range scenarios {
		running.Go(func() { t.Run(name, func(t *testing.T) { scenario(newRelease(t, node, name)) }) })
	}
	running.Wait()
}
