//go:build kube

package kube_test

import (
	"encoding/base64"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"

	"muster/internal/kube/kubetest"
	"muster/internal/lib/tlsconf"
)

func (r *release) wantEvent(reason, words string) {
	r.Helper()
	var events struct {
		Items []struct{ Type, Message string }
	}
	r.must(r.node.Admin.Get(r.Context(), r.path("events?fieldSelector=reason%3D"+reason), &events))
	if len(events.Items) == 0 || events.Items[0].Type != "Warning" || !strings.Contains(events.Items[0].Message, words) {
		r.Errorf("the Events for %s are %+v, want a warning with %q", reason, events.Items, words)
	}
}

// recoverAs follows the three commands in init's advice to the letter.
func (r *release) recoverAs(advice string) {
	r.Helper()
	steps := regexp.MustCompile(`(?m)^  kubectl -n \S+ exec (\S+) -- (.*)\n.*\n  (.*)\n.*\n  (kubectl .* create job (\S+) .*)`).FindStringSubmatch(advice)
	if steps == nil {
		r.Fatalf("no commands in:\n%s", advice)
	}
	leader := slices.IndexFunc(r.servers, func(p *kubetest.Pod) bool { return p.Name == steps[1] })
	printed := r.wantExit(r.servers[leader].Exec("muster", strings.Fields(steps[2])...), 0, "SecretID")
	r.run(regexp.MustCompile(`SecretID: +(\S+\n)`).FindStringSubmatch(printed)[1], "sh", "-c", steps[3])
	r.run("", "sh", "-c", steps[4])
	r.wantExit(r.pod("jobs", steps[5]).Start("init"), 0)
}

func lostSecret(r *release) {
	r.helm("install", secure)
	r.up(1)
	good := r.secrets()
	reader, _, err := r.admin().ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLLink{{Name: "builtin/global-read-only"}}}, nil)
	r.must(err)

	r.deleteSecret(tokenSecret)
	if r.wantExit(r.startCron(), 0); !maps.Equal(r.secrets(), good) {
		r.Fatal("the token was not restored from the servers' copy")
	}
	r.deleteSecret(tokenSecret)
	r.deleteSecret(initialSecret)
	r.wantExit(r.startCron(), 1, "is missing", "muster acl recover")
	r.wantEvent("BootstrapTokenMissing", "exec consul-server-0 -- muster acl recover")
	if _, made := r.secrets()[tokenSecret+"/token"]; made {
		r.Fatal("init made up a token")
	}
	var advice string
	for _, wrong := range []string{uuid.NewString(), reader.SecretID, "two\nlines"} {
		r.putSecret(tokenSecret, map[string]string{"token": wrong})
		advice = r.wantExit(r.startCron(), 1, "does not hold a management token")
		if r.secrets()[tokenSecret+"/token"] != wrong || strings.Contains(advice, wrong) {
			r.Fatalf("init changed or printed the token %q", wrong)
		}
	}
	r.wantEvent("BootstrapTokenRefused", "muster acl recover")

	// Servers that restart do not take a token that they refused, such as a revoked one.
	r.putSecret(tokenSecret, map[string]string{"token": uuid.NewString()})
	r.wantExit(r.startCron(), 1)
	r.deleteServers()
	r.startServers(1)
	r.awaitReady(r.servers...)
	r.wantExit(r.startCron(), 1, "does not hold a management token")
	r.recoverAs(advice)
	r.putKey()

	// The other Secrets mend themselves.
	for _, name := range []string{"consul-gossip-encryption-key", "consul-dns-acl-token", "consul-ca-cert", "consul-server-cert"} {
		r.deleteSecret(name)
	}
	r.wantExit(r.startCron(), 0)
	for _, key := range []string{"consul-gossip-encryption-key/key", "consul-ca-cert/tls.crt"} {
		if r.secrets()[key] != good[key] {
			r.Errorf("%s was not restored", key)
		}
	}
	r.awaitCertificate()
	r.wantDNS()

	// But for the CA's key, in whose place no other is made.
	r.deleteSecret("consul-ca-key")
	r.wantExit(r.startCron(), 0, "Warning")
	r.wantEvent("CAUnusable", "consul-ca-key")
	r.deleteSecret("consul-server-cert")
	before := r.secrets()
	if r.wantExit(r.startCron(), 1, "consul-ca-key"); !maps.Equal(r.secrets(), before) {
		r.Error("a Secret changed without the CA's key")
	}
}

// wantOneOfEach checks that interrupted or racing runs have left a working install, and nothing twice.
func (r *release) wantOneOfEach() {
	r.Helper()
	r.wantSettled()
	tokens, _, err := r.admin().ACL().TokenList(nil)
	r.must(err)
	rules, _, err := r.admin().ACL().BindingRuleList("", nil)
	r.must(err)
	if len(tokens) != 3 || len(rules) != 2 {
		r.Errorf("there are %d tokens and %d rules, want the anonymous, management and DNS tokens, and 2 rules", len(tokens), len(rules))
	}
	r.wantDNS()
	r.wantLogins()
}

func killedAtEachStep(r *release) {
	r.helm("install", secure)
	pod := r.pod("jobs", r.jobs()[0])
	for _, step := range []string{
		"Secret consul-ca-key", "Secret consul-ca-cert", "Secret consul-server-cert", "Secret consul-gossip-encryption-key", "Secret consul-dns-acl-token",
		"Secret " + initialSecret, "token to Secret " + tokenSecret, "Created the token for DNS", "policy consul-sync",
		"method consul-k8s-auth-method", "rule of consul-k8s-auth-method", "method consul-k8s-component", "rule of consul-k8s-component",
	} {
		before := r.secrets()
		r.wantExit(pod.StartUntilOutput("init"), -1, step)
		for key, value := range before {
			if r.secrets()[key] != value {
				r.Errorf("the run that ended at %q changed %s", step, key)
			}
		}
		if step == "Secret "+initialSecret {
			r.wantExit(pod.Start("init", "-timeout=3s"), 1, "gave up")
			r.wantEvent("InitTimedOut", "describe statefulset")
			r.startServers(1)
		}
	}
	r.wantOneOfEach()
}

func initsAtOnce(r *release) {
	r.helm("install", secure)
	pods := []*kubetest.Pod{r.pod("jobs", r.jobs()[0]), r.pod("cronjobs", "consul-init"), r.pod("cronjobs", "consul-init")}
	for _, pod := range pods {
		pod.Start("init")
	}
	r.startServers(1)
	var said string
	for _, pod := range pods {
		said += r.wantExit(pod.Containers["init"], 0)
	}
	for _, change := range []string{"a new CA", "the servers' certificate", "a new gossip key", "the servers' initial token", "the management token to"} {
		if strings.Count(said, change) != 1 {
			r.Errorf("want %q once in:\n%s", change, said)
		}
	}
	// Whether the runs race for a rule is chance, so this makes the twin that a race would.
	rules, _, err := r.admin().ACL().BindingRuleList("consul-k8s-auth-method", nil)
	r.must(err)
	rules[0].ID = ""
	_, _, err = r.admin().ACL().BindingRuleCreate(rules[0], nil)
	r.must(err)
	r.wantOneOfEach()
}

// ownSecrets brings a CA, a gossip key and a token, saved as a Windows editor would.
func ownSecrets(r *release) {
	ca, err := tlsconf.NewCA(time.Now().AddDate(2, 0, 0), nil)
	r.must(err)
	saved := func(text string) string { return "\ufeff" + strings.ReplaceAll(text+"\n", "\n", "\r\n") }
	token, key := uuid.NewString(), base64.StdEncoding.EncodeToString([]byte(uuid.NewString()[:32]))
	r.putSecret("mine", map[string]string{"tls.crt": saved(string(ca.Cert) + string(ca.Key)), "tls.key": saved(string(ca.Key)), "gossip": saved(key), "root": "hunter2"})
	r.putSecret("more", map[string]string{"meta.hcl": `node_meta { rack = "r1" }`})
	r.helm("install", "global.tls.enabled=true,global.tls.caCert.secretName=mine,global.tls.caKey.secretName=mine",
		"global.gossipEncryption.secretName=mine,global.gossipEncryption.secretKey=gossip",
		"global.acls.manageSystemACLs=true,global.acls.bootstrapToken.secretName=mine,global.acls.bootstrapToken.secretKey=root",
		"server.extraVolumes[0].type=secret,server.extraVolumes[0].name=more,server.extraVolumes[0].load=true")
	job := r.startInit()
	r.startServers(1)
	if strings.Contains(r.wantExit(job, 1, "must hold a UUID"), "hunter2") {
		r.Error("init printed the token")
	}
	r.putSecret("mine", map[string]string{"root": saved(token)})
	job = r.startInit()
	r.eventually("init to ask for a restart", func() bool { return strings.Contains(job.Output(), "rollout restart statefulset/consul-server") })
	r.deleteServers()
	r.startServers(1)
	r.wantExit(job, 0)
	r.wantSettled()
	if pools, err := r.client(token).Operator().KeyringList(nil); err != nil || pools[0].Keys[key] != 1 {
		r.Errorf("the gossip key is not in use: %v", err)
	}
	if self, err := r.client(token).Agent().Self(); err != nil || self["Meta"]["rack"] != "r1" {
		r.Errorf("the extra volume was not loaded: %v, %v", self["Meta"], err)
	}
	if _, made := r.secrets()["consul-ca-key/tls.key"]; made || r.secrets()["consul-ca-cert/tls.crt"] != string(ca.Cert) {
		r.Error("init made a CA of its own, or published more than the certificate")
	}
}
