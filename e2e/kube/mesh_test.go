//go:build kube

package kube_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/kube/kubetest"
)

// meshValues keep the webhook and the sync from the other scenarios' namespaces.
const meshValues = secure + ",connectInject.enabled=true,connectInject.k8sAllowNamespaces={shop,rival,kube-system}," +
	"syncCatalog.enabled=true,syncCatalog.k8sAllowNamespaces={shop,rival}"

// injectAndSync follows one install with TLS and default-deny ACLs. Each step builds on those before it.
func injectAndSync(r *release) {
	r.helm("install", meshValues)
	r.up(1)
	m := &mesh{release: r, api: r.admin(), apps: "shop"}
	m.node.Namespace(m.T, m.apps)
	for _, account := range []string{"web", "db"} {
		m.node.Create(m.T, m.in("serviceaccounts"), fmt.Sprintf(`{"metadata": {"name": %q}}`, account))
	}
	for _, step := range []func(){
		m.aMissingInjectorBlocksOnlyPodsThatNeedIt, m.replicasShareACertificateThatOutlivesAnUpgrade, m.admissionRefusesAndRepeats,
		m.anIntentionDecidesBetweenTwoPods, m.aProxyLogsInAgain, m.readinessIsFollowed, m.anotherNamespaceCannotBeDB,
		m.theSyncRepairsAfterARestartAnEditAndARestore, m.aRefusalHoldsUpNothingElse,
		m.everythingGoesWithThePod, m.injectionByDefaultOnOpenShift,
	} {
		step()
	}
}

type mesh struct {
	*release
	api  *api.Client // with the management token
	apps string      // the namespace of the test's pods

	sync, web, db *kubetest.Pod
	upstream      string // where web reaches db
}

func (m *mesh) in(resource string) string { return "/api/v1/namespaces/" + m.apps + "/" + resource }

func (m *mesh) start(component string) *kubetest.Pod {
	return m.node.Run(m.T, m.namespace, m.node.NewPod(m.T, m.namespace, "deployments", "consul-"+component, 0))
}

// appPod is the manifest of a pod that passes Pod Security restricted. Annotations come as keys and values in turn.
func appPod(name, account string, port int, annotations ...string) json.RawMessage {
	prefixed := map[string]string{}
	for pair := range slices.Chunk(annotations, 2) {
		prefixed["consul.hashicorp.com/"+pair[0]] = pair[1]
	}
	encoded, _ := json.Marshal(prefixed)
	return fmt.Appendf(nil, `{"metadata": {"name": %q, "labels": {"app": %[2]q}, "annotations": %[3]s}, "spec": {"serviceAccountName": %[2]q,
		"containers": [{"name": "app", "image": "app", "command": ["app"], "ports": [{"name": "main", "containerPort": %[4]d}], "env": [{"name": "OWN"}],
		"securityContext": {"runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}}]}}`,
		name, account, encoded, port)
}

type admittedPod struct {
	Spec struct {
		InitContainers, Containers []struct {
			Name string
			Env  []struct{ Name, Value string }
		}
		Volumes []struct{ Name string }
	}
}

// admit asks whether the API server would take a pod.
func (m *mesh) admit(pod json.RawMessage, out any) error {
	return m.node.Admin.Create(m.Context(), m.in("pods?dryRun=All"), pod, out)
}

func (m *mesh) webhook() string {
	return "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/consul-" + m.namespace + "-injector"
}

// aim changes the webhook's clientConfig.
func (m *mesh) aim(clientConfig string) {
	m.must(m.node.Admin.Patch(m.Context(), m.webhook(), json.RawMessage(`{"webhooks": [{"name": "inject.muster.internal", "clientConfig": `+clientConfig+`}]}`), nil))
}

func (m *mesh) aimAt(host string) {
	m.aim(fmt.Sprintf(`{"service": null, "url": "https://%s/mutate"}`, host))
}

// aimAtService puts back what the chart renders, or Helm would add it to the URL.
func (m *mesh) aimAtService() {
	m.aim(fmt.Sprintf(`{"url": null, "service": {"name": "consul-injector", "namespace": %q, "path": "/mutate"}}`, m.namespace))
}

func (m *mesh) aMissingInjectorBlocksOnlyPodsThatNeedIt() {
	m.aimAt(agenttest.Loopback(agenttest.ReservePorts(m.T).HTTPS))
	annotated := appPod("web", "web", 8080, "connect-inject", "true")
	m.eventually("the webhook to fail", func() bool {
		err := m.admit(annotated, nil)
		return err != nil && strings.Contains(err.Error(), "connection refused")
	})
	m.must(m.admit(appPod("web", "web", 8080), nil))
	m.must(m.admit(appPod("web", "web", 8080, "connect-inject", "False"), nil))
	m.must(m.admit(bytes.Replace(annotated, []byte(`"labels": {`), []byte(`"labels": {"app.kubernetes.io/name": "muster", `), 1), nil))
	account := "mesh-test"
	m.node.Create(m.T, "/api/v1/namespaces/kube-system/serviceaccounts", fmt.Sprintf(`{"metadata": {"name": %q}}`, account))
	m.must(m.node.Admin.Create(m.Context(), "/api/v1/namespaces/kube-system/pods?dryRun=All", appPod("web", account, 8080, "connect-inject", "true"), nil))
}

func (m *mesh) replicasShareACertificateThatOutlivesAnUpgrade() {
	m.aimAtService()
	replicas := []*kubetest.Pod{m.start("injector"), m.start("injector")}
	logs := func() string {
		return replicas[0].Containers["injector"].Output() + replicas[1].Containers["injector"].Output()
	}
	m.eventually("both injectors", func() bool { return strings.Count(logs(), "listening") == 2 })
	m.helm("upgrade", meshValues)
	m.kubectl(m.helm("template", meshValues), "apply", "-f", "-")
	var secret struct{ Data map[string][]byte }
	var config struct {
		Webhooks []struct{ ClientConfig struct{ CABundle []byte } }
	}
	m.must(m.node.Admin.Get(m.Context(), m.path("secrets/consul-injector-cert"), &secret))
	m.must(m.node.Admin.Get(m.Context(), m.webhook(), &config))
	if bundle := config.Webhooks[0].ClientConfig.CABundle; len(bundle) == 0 || !bytes.Equal(bundle, secret.Data["ca.crt"]) || strings.Count(logs(), "made a certificate") != 1 {
		m.Fatalf("want one certificate, whose CA is the caBundle %q:\n%s", bundle, logs())
	}

	// No Service leads anywhere here. A new address also takes a new certificate.
	m.aimAt(replicas[1].IP + ":8080")
	m.eventually("a certificate for the new address", func() bool { return m.admit(appPod("web", "web", 8080, "connect-inject", "true"), nil) == nil })
}

func (m *mesh) admissionRefusesAndRepeats() {
	for want, annotation := range map[string][]string{
		`the service "db" differs from the pod's service account "web"`: {"connect-inject", "true", "connect-service", "db"},
		`connect-service-upstreams: upstream "db"`:                      {"connect-inject", "true", "connect-service-upstreams", "db"},
		`connect-inject: "yes" is neither`:                              {"connect-inject", "yes"},
	} {
		if err := m.admit(appPod("web", "web", 8080, annotation...), nil); err == nil || !strings.Contains(err.Error(), want) {
			m.Errorf("%q gives %v, want %q", annotation, err, want)
		}
	}
	var once json.RawMessage
	var first, second admittedPod
	m.must(m.admit(appPod("web", "web", 8080, "connect-inject", "true", "connect-service-upstreams", "my-db:1234"), &once))
	m.must(json.Unmarshal(once, &first))
	m.must(m.admit(once, &second))
	const want = "[{app [{MY_DB_CONNECT_SERVICE_HOST 127.0.0.1} {MY_DB_CONNECT_SERVICE_PORT 1234} {OWN }]}]"
	if fmt.Sprint(first.Spec.Containers) != want || len(first.Spec.InitContainers) != 1 || fmt.Sprint(first) != fmt.Sprint(second) {
		m.Errorf("admitted once: %v\ntwice: %v\nwant the same, with %s", first, second, want)
	}
}

// rows lists what stands on the sync's node, as NAME=STATUS.
func (m *mesh) rows() string {
	node, _, err := m.api.Catalog().NodeServiceList("k8s-sync", nil)
	m.must(err)
	checks, _, err := m.api.Health().Node("k8s-sync", nil)
	m.must(err)
	var rows []string
	for _, s := range node.Services {
		status := "unchecked"
		if i := slices.IndexFunc(checks, func(c *api.HealthCheck) bool { return c.ServiceID == s.ID }); i >= 0 {
			status = checks[i].Status
		}
		rows = append(rows, s.Service+"="+status)
	}
	slices.Sort(rows)
	return strings.Join(rows, " ")
}

func (m *mesh) awaitRows(want ...string) {
	m.Helper()
	slices.Sort(want)
	var last string
	defer func() {
		if m.Failed() {
			m.Log("the rows are", last)
		}
	}()
	m.eventually(fmt.Sprint("the rows ", want), func() bool {
		last = m.rows()
		return last == strings.Join(want, " ")
	})
}

const (
	webRow, webProxyRow = "web=passing", "web-sidecar-proxy=passing"
	dbRow, dbProxyRow   = "db=passing", "db-sidecar-proxy=passing"
)

// talks reports whether web gets db's greeting through the two proxies.
func (m *mesh) talks() bool {
	conn, err := net.Dial("tcp", m.upstream)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	greeting, _ := io.ReadAll(conn)
	return string(greeting) == "hello from db"
}

func (m *mesh) proxyLog(pod *kubetest.Pod) string { return pod.Containers["muster-proxy"].Output() }

func (m *mesh) anIntentionDecidesBetweenTwoPods() {
	ports := agenttest.ReservePorts(m.T)
	m.upstream = agenttest.Loopback(ports.HTTPS)
	app, err := net.Listen("tcp", agenttest.Loopback(ports.HTTP))
	m.must(err)
	m.Cleanup(func() { app.Close() })
	go func() {
		for conn, err := app.Accept(); err == nil; conn, err = app.Accept() {
			_, _ = io.WriteString(conn, "hello from db")
			conn.Close()
		}
	}()
	m.sync = m.start("sync")
	m.node.Create(m.T, m.in("pods"), string(appPod("db", "db", ports.HTTP, "connect-inject", "true", "connect-service-port", "main")))
	m.node.Create(m.T, m.in("pods"), string(appPod("web", "web", 8080, "connect-inject", "true", "connect-service-upstreams", fmt.Sprint("db:", ports.HTTPS))))
	m.db, m.web = m.node.Run(m.T, m.apps, "db"), m.node.Run(m.T, m.apps, "web")
	m.db.SetReady(true)
	m.web.SetReady(true)
	m.awaitRows(webRow, webProxyRow, dbRow, dbProxyRow)

	m.eventually("the default to refuse web", func() bool {
		if m.talks() {
			m.Fatal("web reached db without an intention")
		}
		return strings.Contains(m.proxyLog(m.web), "an intention refuses")
	})
	_, err = m.api.Connect().IntentionUpsert(&api.Intention{SourceName: "web", DestinationName: "db", Action: api.IntentionActionAllow}, nil)
	m.must(err)
	m.eventually("web to reach db", m.talks)
}

// tokens returns the accessors of the tokens that logins have for a service, with their secrets.
func (m *mesh) tokens(service string) map[string]string {
	all, _, err := m.api.ACL().TokenList(nil)
	m.must(err)
	found := map[string]string{}
	for _, token := range all {
		if len(token.ServiceIdentities) == 1 && token.ServiceIdentities[0].ServiceName == service {
			found[token.AccessorID] = token.SecretID
		}
	}
	return found
}

func (m *mesh) aProxyLogsInAgain() {
	old := m.tokens("db")
	if len(old) != 1 {
		m.Fatalf("db has the tokens %q, want one", slices.Collect(maps.Keys(old)))
	}
	for accessor, secret := range old {
		if secret == "" || strings.Contains(m.proxyLog(m.db), secret) {
			m.Error("the token's secret is unknown, or in the proxy's log")
		}
		_, err := m.api.ACL().TokenDelete(accessor, nil)
		m.must(err)
	}
	m.eventually("db to take a connection under a new token", func() bool { return m.talks() && len(m.tokens("db")) == 1 })
}

func (m *mesh) readinessIsFollowed() {
	m.db.SetReady(false)
	m.awaitRows(webRow, webProxyRow, "db=critical", "db-sidecar-proxy=critical")
	m.eventually("web to stop using db", func() bool { return !m.talks() })
	m.db.SetReady(true)
	m.eventually("web to use db again", m.talks)
}

func (m *mesh) addService(name, app string) {
	m.node.Create(m.T, m.in("services"), fmt.Sprintf(`{"metadata": {"name": %[1]q, "annotations": {"consul.hashicorp.com/service-name": %[1]q}},
		"spec": {"selector": {"app": %[2]q}, "ports": [{"port": 80, "targetPort": "main"}]}}`, name, app))
}

func (m *mesh) theSyncRepairsAfterARestartAnEditAndARestore() {
	m.addService("old", "web")
	m.awaitRows(webRow, webProxyRow, dbRow, dbProxyRow, "old=passing")
	m.sync.Containers["sync"].Kill()

	m.must(m.node.Admin.Delete(m.Context(), m.in("services/old")))
	m.addService("new", "web")
	damage := func() {
		_, err := m.api.Catalog().Deregister(&api.CatalogDeregistration{Node: "k8s-sync", ServiceID: "pod_" + m.apps + "_db_db-sidecar-proxy"}, nil)
		m.must(err)
	}
	damage()
	_, err := m.api.Catalog().Register(&api.CatalogRegistration{Node: "k8s-sync", SkipNodeUpdate: true, Service: &api.AgentService{Service: "theirs"}}, nil)
	m.must(err)
	m.awaitRows(webRow, webProxyRow, dbRow, "old=passing", "theirs=unchecked")
	saving, _, err := m.api.Snapshot().Save(nil)
	m.must(err)
	defer saving.Close()
	damaged, err := io.ReadAll(saving)
	m.must(err)

	m.sync.Start("sync")
	repaired := []string{webRow, webProxyRow, dbRow, dbProxyRow, "new=passing", "theirs=unchecked"}
	m.awaitRows(repaired...)
	if changes := strings.Count(m.sync.Containers["sync"].Output(), "changed the catalog"); changes > 3 {
		m.Errorf("the sync made %d changes, want only the 3 that were due", changes)
	}
	damage()
	m.awaitRows(repaired...)
	m.must(m.api.Snapshot().Restore(nil, bytes.NewReader(damaged))) // which also lacks the sync's token
	m.awaitRows(repaired...)
}

func (m *mesh) aRefusalHoldsUpNothingElse() {
	policy, _, err := m.api.ACL().PolicyReadByName("consul-sync", nil)
	m.must(err)
	setRules := func(rules string) {
		_, _, err := m.api.ACL().PolicyUpdate(&api.ACLPolicy{ID: policy.ID, Name: policy.Name, Rules: rules}, nil)
		m.must(err)
	}
	setRules(policy.Rules + `service_prefix "new" { policy = "deny" }`)
	m.addService("newer", "db")
	m.addService("other", "db")
	m.awaitRows(webRow, webProxyRow, dbRow, dbProxyRow, "new=passing", "other=passing", "theirs=unchecked")
	m.eventually("the sync to say what is wrong", func() bool {
		log := m.sync.Containers["sync"].Output()
		return strings.Contains(log, "ACLs hide instances") && strings.Contains(log, "Service "+m.apps+`/newer: claim the name "newer"`)
	})
	setRules(policy.Rules)
	m.awaitRows(webRow, webProxyRow, dbRow, dbProxyRow, "new=passing", "newer=passing", "other=passing", "theirs=unchecked")
}

func (m *mesh) everythingGoesWithThePod() {
	if code := m.web.Containers["muster-proxy"].Stop(); code != 0 || len(m.tokens("web")) != 0 {
		m.Errorf("web's proxy ended with %d, and left %d tokens", code, len(m.tokens("web")))
	}
	m.web.Delete()
	m.db.Containers["muster-proxy"].Kill() // so it cannot log out
	m.db.Delete()
	m.awaitRows("theirs=unchecked")
	m.eventually("db's token to go", func() bool { return len(m.tokens("db")) == 0 })
}

func (m *mesh) injectionByDefaultOnOpenShift() {
	m.aimAtService()
	m.helm("upgrade", meshValues, "connectInject.default=true,global.openshift.enabled=true,connectInject.sidecarProxy.resources.limits.memory=64Mi")
	m.aimAt(m.start("injector").IP + ":8080")
	var pod json.RawMessage
	m.eventually("a pod without annotations to be injected", func() bool {
		return m.admit(appPod("web", "web", 8080), &pod) == nil && bytes.Contains(pod, []byte("muster-proxy"))
	})
	if bytes.Contains(pod, []byte("runAsUser")) || !bytes.Contains(pod, []byte(`"memory":"64Mi"`)) {
		m.Errorf("want no fixed user, and the memory limit, in %s", pod)
	}
	if m.must(m.admit(appPod("web", "web", 8080, "connect-inject", "false"), &pod)); bytes.Contains(pod, []byte("muster-proxy")) {
		m.Error("a pod that opts out was injected")
	}
}
