//go:build kube

package kube_test

import (
	"fmt"
	"net"
	"strings"

	"muster/internal/kube/kubetest"
)

const taken = "belongs to another Kubernetes namespace"

// meshIn makes another namespace for the test's pods, with the service account db.
func (r *release) meshIn(namespace string) *mesh {
	m := &mesh{release: r, api: r.admin(), apps: namespace}
	m.node.Namespace(m.T, namespace)
	m.node.Create(m.T, m.in("serviceaccounts"), `{"metadata": {"name": "db"}}`)
	return m
}

func (r *release) awaitOutput(process *kubetest.Process, words string) {
	r.Helper()
	r.eventually(fmt.Sprintf("%q from %q", words, process.Argv[:3]), func() bool { return strings.Contains(process.Output(), words) })
}

func (m *mesh) addExternal(name string) {
	m.node.Create(m.T, m.in("services"), fmt.Sprintf(`{"metadata": {"name": %[1]q, "annotations": {"consul.hashicorp.com/service-name": %[1]q}},
		"spec": {"type": "ExternalName", "externalName": "far.example"}}`, name))
}

// runPod starts an injected pod that is named after its account, and calls it ready whatever its proxy does.
func (m *mesh) runPod(account string) *kubetest.Pod {
	m.node.Create(m.T, m.in("pods"), string(appPod(account, account, 8080, "connect-inject", "true")))
	pod := m.node.Run(m.T, m.apps, account)
	pod.SetReady(true)
	return pod
}

func listens(pod *kubetest.Pod) bool {
	conn, err := net.Dial("tcp", net.JoinHostPort(pod.IP, "20000"))
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func (m *mesh) anotherNamespaceCannotBeDB() {
	rival := m.meshIn("rival")
	m.node.Create(m.T, rival.in("serviceaccounts"), `{"metadata": {"name": "renamed", "annotations": {"consul.hashicorp.com/service-name": "db"}}}`)
	rival.addExternal("db")
	pods := []*kubetest.Pod{rival.runPod("db"), rival.runPod("renamed")}
	for _, pod := range pods {
		m.awaitOutput(pod.Containers["muster-proxy"], taken)
	}
	m.awaitOutput(m.sync.Containers["sync"], "pod rival/db: the service name")
	m.awaitOutput(m.sync.Containers["sync"], "Service rival/db: the service name")
	m.awaitRows(webRow, webProxyRow, dbRow, dbProxyRow)
	if len(m.tokens("db")) != 1 || listens(pods[0]) {
		m.Error("the other namespace has a token for db, or its proxy runs")
	}
	pods[1].Delete()

	share := func(values ...string) {
		m.sync.Delete()
		m.kubectl(m.renderSync(values...), "apply", "-f", "-")
		m.sync = m.start("sync")
	}
	share("global.sharedServiceNames.db={shop,rival}")
	m.awaitRows(webRow, webProxyRow, dbRow, dbProxyRow, dbRow, dbProxyRow, "db=unchecked")
	m.eventually("the shared name's second proxy", func() bool { return len(m.tokens("db")) == 2 && listens(pods[0]) })
	share()
	m.awaitRows(webRow, webProxyRow, dbRow, dbProxyRow)
	if len(m.tokens("db")) != 1 {
		m.Error("the other namespace kept its token when the sharing ended")
	}
	pods[0].Delete()
	m.must(m.node.Admin.Delete(m.Context(), rival.in("services/db")))
}

// renderSync leaves out the webhook, which the test has aimed elsewhere.
func (m *mesh) renderSync(values ...string) string {
	return m.run("", append(m.helmArgv("template", append([]string{meshValues}, values...)...), "--show-only", "templates/sync.yaml")...)
}

func namesWithoutACLs(r *release) {
	r.helm("install", "connectInject.enabled=true,connectInject.k8sAllowNamespaces={first,second}")
	r.startServers(1)
	r.awaitReady(r.servers...)
	first, second := r.meshIn("first"), r.meshIn("second")
	first.aimAt(first.start("injector").IP + ":8080")
	r.eventually("the injector", func() bool { return first.admit(appPod("db", "db", 8080, "connect-inject", "true"), nil) == nil })
	first.start("sync")
	owner := first.runPod("db")
	first.awaitRows(dbRow, dbProxyRow)
	other := second.runPod("db")
	r.awaitOutput(other.Containers["muster-proxy"], taken)

	// The claim outlasts the owner's pods, until it is released.
	owner.Delete()
	first.awaitRows()
	if listed := r.wantExit(r.servers[0].Exec("muster", "muster", "kube", "names"), 0); listens(other) || !strings.Contains(listed, "first") {
		r.Errorf("the second proxy runs, or the first namespace has lost the name:\n%s", listed)
	}
	r.wantExit(r.servers[0].Exec("muster", "muster", "kube", "release", "db"), 0, "Released")
	second.awaitRows(dbRow, dbProxyRow)
	r.eventually("the new owner's proxy", func() bool { return listens(other) })
}
