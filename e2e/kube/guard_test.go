//go:build kube

package kube_test

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/kubename"
)

const releaseImage = "muster:released"

// wantNoUpgrade checks that an upgrade to ACLs without a key or TLS fails before it changes anything.
func (r *release) wantNoUpgrade(values ...string) {
	r.Helper()
	before := r.jobs()
	out, err := r.command(r.helmArgv("upgrade", values...)...).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "autoGenerate=true") || !strings.Contains(string(out), "encrypt_verify_outgoing") || !slices.Equal(r.jobs(), before) {
		r.Fatalf("the upgrade gave %v:\n%s", err, out)
	}
}

// roll replaces the servers as a StatefulSet does: from the last to the first, each when the one before is ready.
func (r *release) roll() {
	r.Helper()
	for i, server := range slices.Backward(r.servers) {
		server.Delete()
		r.servers[i] = r.startServer(i)
		r.awaitReady(r.servers[i])
	}
}

func (r *release) wantKeyOn(servers int) {
	r.Helper()
	r.eventually("the Secret's key on every server", func() bool {
		pools, err := r.admin().Operator().KeyringList(nil)
		return err == nil && pools[0].Keys[r.secrets()[gossipKey]] == servers
	})
}

// noWindow has ACLs and nothing else, and an init that dies as soon as the servers can start.
func noWindow(r *release) {
	r.helm("install", acls)
	pod := r.pod("jobs", r.jobs()[0])
	for r.secrets()[initialSecret+"/agent.json"] == "" {
		r.wantExit(pod.StartUntilOutput("init"), -1)
	}
	r.startServers(1)
	r.awaitReady(r.servers...)
	if _, _, err := r.client("").ACL().Bootstrap(); err == nil || !strings.Contains(err.Error(), "no longer allowed") {
		r.Fatalf("a bootstrap before init's next step gave %v", err)
	}
	r.wantExit(r.startInit(), 0)
	r.wantKeyOn(1)

	// Values that say nothing of the key keep it: with ACLs, without them, and when the StatefulSet is to be made again.
	before := r.secrets()
	for i, values := range [][]string{{acls}, nil, {acls}} {
		if i == 2 {
			r.kubectl("", "delete", "statefulset", "consul-server")
		}
		r.helm("upgrade", values...)
		if !strings.Contains(r.kubectl("", "get", "statefulset", "consul-server", "-o", "json"), "-gossip-key-file") {
			r.Errorf("upgrade %d dropped the key", i)
		}
	}
	r.wantExit(r.startInit(), 0)
	r.roll()
	if r.wantKeyOn(1); !maps.Equal(r.secrets(), before) {
		r.Error("a Secret changed")
	}
}

// fromTheRelease upgrades the last release's chart, with ACLs and no key, by the steps that the refusal gives.
func fromTheRelease(r *release) {
	r.run("", "git", "-C", "../..", "archive", "--output", filepath.Join(r.home, "chart.tar"), agenttest.ReleaseCommit, "charts/muster")
	r.run("", "tar", "-C", r.home, "-xf", filepath.Join(r.home, "chart.tar"))
	values := []string{acls, "server.replicas=3,connectInject.enabled=true,connectInject.k8sAllowNamespaces={nowhere}," +
		"syncCatalog.enabled=true,syncCatalog.addK8SNamespaceSuffix=false,syncCatalog.k8sAllowNamespaces={old-a,old-b}"}
	r.chart = filepath.Join(r.home, "charts/muster")
	r.helm("install", append(values, "global.image="+releaseImage)...)
	r.up(3)
	r.putKey()
	token := r.secrets()[tokenSecret+"/token"]
	a, b := r.meshIn("old-a"), r.meshIn("old-b")
	a.addExternal("both")
	b.addExternal("both")
	a.addExternal("one")
	sync := a.start("sync")
	a.awaitRows("both=unchecked", "both=unchecked", "one=unchecked")

	r.chart = chart
	r.wantNoUpgrade(values...)
	for _, r.extra = range []string{"encrypt_verify_incoming = false\nencrypt_verify_outgoing = false", "encrypt_verify_incoming = false", ""} {
		r.helm("upgrade", append(values, "global.gossipEncryption.autoGenerate=true")...)
		job := r.startInit()
		sync.Delete()
		sync = a.start("sync")
		r.roll()
		r.wantExit(job, 0)
	}
	if r.wantKeyOn(3); r.secrets()[tokenSecret+"/token"] != token || !r.hasKey() {
		r.Error("the token or the data is not what it was")
	}

	a.api, b.api = r.admin(), r.admin()
	r.eventually("the names in use to be claimed", func() bool {
		var names kubename.Listing
		_, err := a.api.Raw().Query(kubename.ListPath, &names, nil)
		return err == nil && names.Configured
	})
	b.addExternal("one")
	r.awaitOutput(sync.Containers["sync"], `Service old-b/one: the service name`)
	a.awaitRows("both=unchecked", "both=unchecked", "one=unchecked")
}
