//go:build kube

package kube_test

import (
	"crypto/tls"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/internal/lib/kubeapi"
	"muster/internal/lib/tlsconf"
	"muster/internal/lib/version"
)

func (r *release) putKey() {
	r.Helper()
	_, err := r.admin().KV().Put(&api.KVPair{Key: "kept", Value: []byte("yes")}, nil)
	r.must(err)
}

func (r *release) hasKey() bool {
	r.Helper()
	pair, _, err := r.admin().KV().Get("kept", nil)
	r.must(err)
	return pair != nil
}

// wantDNS registers a service, and waits until every server's DNS finds it.
func (r *release) wantDNS() {
	r.Helper()
	_, err := r.admin().Catalog().Register(&api.CatalogRegistration{Node: "far", Address: "127.0.0.9", Service: &api.AgentService{Service: "web"}}, nil)
	r.must(err)
	for _, server := range r.servers {
		r.eventually("an answer from the DNS of "+server.Name, func() bool {
			reply, err := dns.Exchange(new(dns.Msg).SetQuestion("web.service.consul.", dns.TypeA), net.JoinHostPort(server.IP, "8600"))
			return err == nil && len(reply.Answer) == 1
		})
	}
}

func (r *release) login(method, account string) (*api.ACLToken, error) {
	r.Helper()
	_ = r.node.Admin.Create(r.Context(), r.path("serviceaccounts"), map[string]kubeapi.Meta{"metadata": {Name: account}}, nil) // it may exist
	bearer := r.node.Token(r.T, r.namespace, account, kubeapi.Meta{}, "muster")
	token, _, err := r.client("").ACL().Login(&api.ACLLoginParams{AuthMethod: method, BearerToken: bearer}, nil)
	return token, err
}

func (r *release) wantLogins() {
	r.Helper()
	if token, err := r.login("consul-k8s-auth-method", "web"); err != nil || len(token.ServiceIdentities) != 1 || token.ServiceIdentities[0].ServiceName != "web" {
		r.Fatalf("web's login gave %+v, %v", token, err)
	}
	for account, method := range map[string]string{
		"default": "consul-k8s-auth-method", "consul": "consul-k8s-auth-method", "web-sidecar-proxy": "consul-k8s-auth-method",
		"web": "consul-k8s-component-auth-method",
	} {
		if _, err := r.login(method, account); err == nil {
			r.Errorf("%s logged in through %s", account, method)
		}
	}
	token, err := r.login("consul-k8s-component-auth-method", "consul-sync")
	r.must(err)
	for node, allowed := range map[string]bool{"k8s-sync": true, "other": false} {
		_, err := r.client(token.SecretID).Catalog().Register(&api.CatalogRegistration{Node: node, Address: "127.0.0.9", Service: &api.AgentService{Service: "db"}}, nil)
		if (err == nil) != allowed {
			r.Errorf("the sync's registration on %s gave %v", node, err)
		}
	}
}

func freshInstall(r *release) {
	values := []string{secure, "server.replicas=3,global.openshift.enabled=true,global.tls.enableAutoEncrypt=true,ui.enabled=true"}
	r.helm("install", values...)
	said := r.up(3)
	r.wantSettled()
	r.wantDNS()
	r.wantLogins()
	if names, _, err := r.client("").Catalog().Services(nil); err != nil || len(names) > 0 {
		r.Errorf("a caller without a token sees %v, %v", names, err)
	}
	if plain, err := net.Dial("tcp", net.JoinHostPort(r.servers[0].IP, "8500")); err == nil {
		plain.Close()
		r.Error("port 8500 is open")
	}
	secrets := r.secrets()
	if pools, err := r.admin().Operator().KeyringList(nil); err != nil || pools[0].Keys[secrets["consul-gossip-encryption-key/key"]] != 3 {
		r.Errorf("the Secret's gossip key is not on three servers: %v", err)
	}

	// Nothing that is rendered, started or logged holds a secret.
	rendered := r.helm("template", append(values, "connectInject.enabled=true,syncCatalog.enabled=true")...)
	if found := regexp.MustCompile(`runAsUser|runAsGroup|fsGroup|(?m:^kind: Secret\n([^-\n].*\n)*(data|stringData):)|helm.sh/hook`).FindString(rendered); found != "" {
		r.Errorf("the chart renders %s", found)
	}
	for _, server := range r.servers {
		said += server.Containers["muster"].Output() + strings.Join(server.Containers["muster"].Argv, " ")
	}
	dnsToken := regexp.MustCompile(`[\w-]{36}`).FindString(secrets["consul-dns-acl-token/agent.json"])
	for _, secret := range []string{secrets[tokenSecret+"/token"], secrets["consul-gossip-encryption-key/key"], dnsToken, "PRIVATE KEY"} {
		if strings.Contains(said, secret) {
			r.Errorf("a log or a command line holds %q", secret)
		}
	}
	r.putSecret("unrelated", map[string]string{"a": "b"})
	for account, paths := range map[string][]string{"consul-init": {"secrets", "secrets/unrelated"}, "consul-server": {"secrets/" + tokenSecret, "secrets/consul-ca-key"}} {
		as := r.node.As(r.T, r.node.Token(r.T, r.namespace, account, kubeapi.Meta{}))
		for _, path := range paths {
			if err := as.Get(r.Context(), r.path(path), nil); kubeapi.Code(err) != 403 {
				r.Errorf("%s reading %s got %v", account, path, err)
			}
		}
	}

	// Every pod comes back at another address, and the token's Secret is lost meanwhile.
	r.putKey()
	r.deleteServers()
	r.deleteSecret(tokenSecret)
	r.startServers(3)
	r.awaitReady(r.servers...)
	r.deleteSecret(initialSecret)
	r.recoverAs(r.wantExit(r.startCron(), 1))
	if !r.hasKey() {
		r.Error("the data is gone")
	}
}

func templateAndApply(r *release) {
	first := r.helm("template", secure)
	r.kubectl(first, "apply", "-f", "-")
	r.up(1)
	before, second := r.secrets(), r.helm("template", secure)
	if second != first {
		r.Error("two renders differ")
	}
	r.kubectl(second, "apply", "-f", "-")
	r.wantExit(r.startInit(), 0)
	if !maps.Equal(r.secrets(), before) {
		r.Error("a Secret changed")
	}
	r.kubectl(r.helm("template", secure, "global.image=muster:rebuilt"), "apply", "-f", "-")
	if jobs := r.jobs(); len(jobs) != 2 {
		r.Errorf("after a change the Jobs are %q, want the old one and a new one", jobs)
	}
}

// awaitCertificate waits until the first server, without a restart, shows the Secret's certificate.
func (r *release) awaitCertificate() *tls.Certificate {
	r.Helper()
	secrets := r.secrets()
	want, err := tls.X509KeyPair([]byte(secrets["consul-server-cert/tls.crt"]), []byte(secrets["consul-server-cert/tls.key"]))
	r.must(err)
	r.servers[0].Refresh()
	r.eventually("the new certificate", func() bool {
		conn, err := tls.Dial("tcp", net.JoinHostPort(r.servers[0].IP, "8501"), &tls.Config{InsecureSkipVerify: true})
		r.must(err)
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0].Equal(want.Leaf)
	})
	return &want
}

func upgrade(r *release) {
	r.helm("install", secure)
	r.up(1)
	r.putKey()
	before, oldJobs := r.secrets(), r.jobs()

	r.helm("upgrade", secure, "server.replicas=3,global.tls.serverAdditionalDNSSANs={muster.example},connectInject.aclBindingRuleSelector=serviceaccount.name==api")
	if slices.Equal(r.jobs(), oldJobs) {
		r.Error("the upgrade made no new Job")
	}
	r.wantExit(r.startInit(), 0)
	for key, value := range r.secrets() {
		if changed := value != before[key]; changed != strings.HasPrefix(key, "consul-server-cert/") {
			r.Errorf("%s changed: %v", key, changed)
		}
	}
	current := r.awaitCertificate().Leaf
	r.must(current.VerifyHostname("muster.example"))
	for account, allowed := range map[string]bool{"api": true, "web": false} {
		if _, err := r.login("consul-k8s-auth-method", account); (err == nil) != allowed {
			r.Errorf("%s's login gave %v", account, err)
		}
	}

	// The CronJob renews a certificate that is near its end.
	ca, err := tls.X509KeyPair([]byte(before["consul-ca-cert/tls.crt"]), []byte(before["consul-ca-key/tls.key"]))
	r.must(err)
	aged, err := tlsconf.Issue(&ca, tlsconf.Request{Names: current.DNSNames, IPs: current.IPAddresses, Until: time.Now().AddDate(0, 0, 100)})
	r.must(err)
	r.putSecret("consul-server-cert", map[string]string{"tls.crt": string(aged.Cert), "tls.key": string(aged.Key)})
	r.wantExit(r.startCron(), 0)
	if until := r.awaitCertificate().Leaf.NotAfter; until.Before(time.Now().AddDate(0, 0, 360)) {
		r.Errorf("the renewed certificate ends at %v", until)
	}

	// The StatefulSet adds two servers, and then replaces the first.
	r.servers = append(r.servers, r.startServer(1), r.startServer(2))
	r.awaitReady(r.servers...)
	r.servers[0].Delete()
	r.servers[0] = r.startServer(0)
	r.awaitReady(r.servers...)
	r.wantDNS()
	if !r.hasKey() {
		r.Error("the data is gone")
	}
}

// aclsLater starts from the defaults, which need no init.
func aclsLater(r *release) {
	r.helm("install")
	r.startServers(1)
	r.awaitReady(r.servers...)
	r.putKey()
	r.wantDNS()
	if jobs := r.jobs(); len(jobs) > 0 {
		r.Errorf("the defaults make the Jobs %q", jobs)
	}
	r.wantNoUpgrade(acls)
	r.helm("upgrade", acls, "global.gossipEncryption.autoGenerate=true")
	job := r.startInit()
	r.eventually("init to meet the old server", func() bool { return strings.Contains(job.Output(), "ACL support disabled") })
	r.deleteServers()
	r.startServers(1)
	r.wantExit(job, 0, "Wrote the management token")
	r.wantDNS()
	if !r.hasKey() {
		r.Error("the data is gone")
	}

	// Pods may log in only while there is a mesh.
	r.helm("upgrade", "global.acls.manageSystemACLs=true", idleMesh, "connectInject.aclBindingRuleSelector=")
	r.wantExit(r.startInit(), 0)
	_, err := r.login("consul-k8s-auth-method", "default")
	r.must(err)
	for lists, want := range map[string]bool{"k8sAllowNamespaces={a,OWN}": true, "k8sAllowNamespaces={a,OWN-2}": false, "k8sDenyNamespaces={a,OWN}": false} {
		r.helm("upgrade", "global.acls.manageSystemACLs=true", idleMesh, "connectInject."+lists)
		r.wantExit(r.startInit(), 0)
		if _, err := r.login("consul-k8s-auth-method", "web"); (err == nil) != want {
			r.Errorf("with %s, web's login gave %v", lists, err)
		}
	}
	r.helm("upgrade", "global.acls.manageSystemACLs=true")
	r.wantExit(r.startInit(), 0)
	if _, err := r.login("consul-k8s-auth-method", "web"); err == nil || !strings.Contains(err.Error(), "no binding rule") {
		r.Errorf("without a mesh, web's login gave %v", err)
	}
	r.wantSettled()
}

func reinstall(r *release) {
	r.helm("install", secure)
	r.up(1)
	r.putKey()
	before := r.secrets()
	for _, keepData := range []bool{true, false} {
		r.run("", "helm", "uninstall", "test", "-n", r.namespace)
		r.deleteServers()
		if !keepData {
			r.node.DropClaims(r.T, r.namespace)
		}
		r.helm("install", secure)
		if said := r.up(1); r.hasKey() != keepData || !maps.Equal(r.secrets(), before) {
			r.Errorf("with keepData=%v, the data or a Secret is not as it should be; init said:\n%s", keepData, said)
		}
		r.wantDNS()
	}
}

func versionMismatch(r *release) {
	r.run("", "helm", "package", chart, "--app-version=9.9.9", "--destination", r.home)
	r.run("", "helm", "install", "test", r.home+"/muster-"+version.Muster+".tgz", "-n", r.namespace,
		"--set", "global.name=consul,connectInject.enabled=false,global.acls.manageSystemACLs=true,dns.enabled=false")
	r.putSecret(initialSecret, map[string]string{"agent.json": "{}"})
	r.putSecret("consul-gossip-encryption-key", map[string]string{"key": "unread"})
	before := r.secrets()
	for container, process := range map[string]func() string{
		"init":   func() string { return r.wantExit(r.startInit(), 1) },
		"server": func() string { return r.wantExit(r.startServer(0).Containers["muster"], 1) },
	} {
		if said := process(); !strings.Contains(said, "chart is for Muster 9.9.9") || !strings.Contains(said, "holds Muster "+version.Muster) {
			r.Errorf("%s said %q", container, said)
		}
	}
	if !maps.Equal(r.secrets(), before) {
		r.Error("init wrote a Secret all the same")
	}
}
