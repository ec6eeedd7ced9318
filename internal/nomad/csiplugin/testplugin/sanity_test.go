//go:build linux && clients

package main

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"

	"muster/internal/agent/agenttest"
)

func TestMain(m *testing.M) { agenttest.MainIsolated(m, "") }

// Muster's tests of CSI mean something only if their plugin keeps to the specification.
func TestCSISanity(t *testing.T) {
	dir, err := os.MkdirTemp("", "muster-csi-") // short enough for a socket's address
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	server, err := (&plugin{root: filepath.Join(dir, "root"), node: "node", attaches: true}).server()
	if err != nil {
		t.Fatal(err)
	}
	defer server.Stop()
	l, err := net.Listen("unix", filepath.Join(dir, "csi.sock"))
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(l) }()
	config := sanity.NewTestConfig()
	config.Address = "unix://" + l.Addr().String()
	config.TargetPath = filepath.Join(dir, "target")
	config.StagingPath = filepath.Join(dir, "staging")
	sanity.Test(t, config)
}
