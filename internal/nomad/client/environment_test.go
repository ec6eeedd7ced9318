//go:build linux

package client_test

import (
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
)

func TestATaskGetsItsEnvironmentAndNoneOfTheAgentsSecrets(t *testing.T) {
	for _, name := range []string{"CONSUL_HTTP_TOKEN", "LISTED", "PLUGIN_DENIED", "JOB_DENIED"} {
		t.Setenv(name, "hush")
	}
	t.Setenv("PLAIN", "inherited")
	s := start(t, `client { options { "env.denylist" = "LISTED" } }`, `plugin "raw_exec" { config { denied_envvars = ["PLUGIN_*"] } }`)
	s.submit("j", batch+"\nmeta { owner = \"job\" }", "network {\nport \"my-port\" {\nstatic = 24681\nto = 80\n}\n}", `task "main" {
		driver = "raw_exec"
		meta { owner = "task-${NOMAD_ALLOC_INDEX}" }
		env {
			SEEN = "${attr.kernel.name} ${NOMAD_META_owner} ${NOMAD_HOST_PORT_my-port}"
			COPY = "${NOMAD_UNKNOWN} $${LISTED} $${PLUGIN_DENIED}"
		}
		config {
			command = "sh"
			args = ["-c", "pwd; env"]
			work_dir = "${NOMAD_ALLOC_DIR}/data"
			denied_envvars = ["JOB_*"]
		}
	}`)
	a := s.ends("j", "complete")
	output := "\n" + s.read(a, "alloc/logs/main.stdout.0")
	for _, line := range []string{
		s.path(a, "alloc/data"), "PLAIN=inherited", "SEEN=linux task-0 24681", "COPY=${NOMAD_UNKNOWN} ${LISTED} ${PLUGIN_DENIED}", "NOMAD_META_OWNER=task-0",
		"NOMAD_PORT_my_port=80", "NOMAD_ADDR_my_port=127.0.0.1:24681", "NOMAD_SECRETS_DIR=" + s.path(a, "main/secrets"),
	} {
		wantIn(t, output, "\n"+line+"\n")
	}
	wantEqual(t, "a secret is in the environment", strings.Contains(output, "hush"), false)
}

func TestATaskRunsAsItsUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can change user")
	}
	s := start(t, `client { options { "user.checked_drivers" = "raw_exec" } }`)
	s.submit("j", batch, sh("other", "echo x > secrets/x", lifecycleBlock("prestart", false)),
		sh("main", "id -un > /dev/stdout; echo $USER; cat secrets/own; touch local/a ../alloc/data/b && echo wrote; cat ../other/secrets/x || echo barred",
			`user = "nobody"`, template("secrets/own", "mine\n", `perms = "0600"`)))
	s.submit("root", batch, once, sh("main", "true", `user = "0"`))
	s.submit("stranger", batch, once, sh("main", "true", `user = "no-such-user"`))
	wantEqual(t, "output", s.read(s.ends("j", "complete"), "alloc/logs/main.stdout.0"), "nobody\nnobody\nmine\nwrote\nbarred\n")
	wantIn(t, eventLog(s.ends("root", "failed"), "main"), `running as user "root" is disallowed`)
	wantIn(t, eventLog(s.ends("stranger", "failed"), "main"), `Setup Failure: this node has no user "no-such-user"`)
}

func TestADispatchedTaskGetsItsPayload(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("j", batch+"\nparameterized { meta_optional = [\"size\"] }", sh("main", "echo $NOMAD_JOB_PARENT_ID${NOMAD_META_size}; env | grep META_SIZE; cat local/in/put", `dispatch_payload { file = "in/put" }`))
	child, _, err := s.nomad.Jobs().Dispatch("j", nil, []byte("\x00\xffbytes"), "", nil)
	must(t, err)
	wantEqual(t, "output", s.read(s.ends(child.DispatchedJobID, "complete"), "alloc/logs/main.stdout.0"), "j\nNOMAD_META_SIZE=\n\x00\xffbytes")
}

func TestTheNodeDescribesItself(t *testing.T) {
	t.Parallel()
	s := start(t, `client {
		node_class = "big"
		meta { rack = "r1" }
		reserved { cpu = 100, reserved_ports = "22" }
		host_network "inner" { cidr = "127.0.0.0/8" }
		options { "driver.denylist" = "raw_exec" }
	}`)
	var stubs []*api.NodeListStub
	s.eventually("the node", func() bool { s.get("/v1/nodes").Into(&stubs); return len(stubs) == 1 })
	var n api.Node
	s.get("/v1/node/" + stubs[0].ID).Into(&n)
	for name, want := range map[string]string{
		"kernel.name": "linux", "cpu.arch": runtime.GOARCH, "cpu.totalcompute": "4000", "cpu.usablecompute": "3900", "memory.totalbytes": "4294967296",
		"unique.network.ip-address": "127.0.0.1", "driver.raw_exec": "",
	} {
		wantEqual(t, name, n.Attributes[name], want)
	}
	wantEqual(t, "class and rack", n.NodeClass+n.Meta["rack"], "bigr1")
	wantEqual(t, "raw_exec is detected", n.Drivers["raw_exec"].Detected, false)
	wantEqual(t, "the host network", n.NodeResources.Networks[1].Hostname+" "+n.NodeResources.Networks[1].IP, "inner 127.0.0.1")

	var stats api.HostStats
	s.get("/v1/client/stats").Into(&stats)
	if stats.Memory.Used == 0 || len(stats.CPU) == 0 || stats.AllocDirStats.Size == 0 {
		t.Errorf("the node's load is not measured: %+v", stats)
	}
}

func TestACommandThatIsAPipeFailsItsTask(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("j", batch, once, sh("before", "mkfifo ../alloc/data/run", lifecycleBlock("prestart", false)),
		"task \"main\" {\ndriver = \"raw_exec\"\nconfig { command = \"${NOMAD_ALLOC_DIR}/data/run\" }\n}")
	wantIn(t, eventLog(s.ends("j", "failed"), "main"), "found no executable file")
}

func TestATaskRunsAsItsUserUnderAStrictUmask(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can change user")
	}
	defer syscall.Umask(syscall.Umask(0o077))
	s := start(t)
	s.submit("j", batch, once, sh("main", "id -un", `user = "nobody"`))
	a := s.await("j", "over", func(a *api.Allocation) bool { return a.ClientTerminalStatus() })
	wantEqual(t, "output", s.read(a, "alloc/logs/main.stdout.0"), "nobody\n")
}
