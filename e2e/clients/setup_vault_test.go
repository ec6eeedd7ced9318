//go:build clients

package clients_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	vault "github.com/hashicorp/vault/api"

	"muster/internal/agent/agenttest"
	"muster/internal/cli"
)

const (
	setupRoot = "the-root-token-of-the-test"
	setupName = "nomad-workloads"
	setupRole = "auth/jwt-nomad/role/" + setupName
	setupConf = "auth/jwt-nomad/config"
)

// asSetup in the environment makes the test program Muster's command line, which then has an environment of its own.
const asSetup = "MUSTER_TEST_SETUP"

func init() {
	if os.Getenv(asSetup) != "" {
		os.Exit(cli.Main(append([]string{"muster", "setup", "vault"}, os.Args[1:]...), nil))
	}
}

func setupCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = []string{asSetup + "=1"}
	return cmd
}

// A vaultSetup is a Vault dev server, and an agent that runs tasks.
type vaultSetup struct {
	*testing.T
	vault    *vault.Client
	agent    *agenttest.Agent
	allocDir string
	jwks     string
}

func newVaultSetup(t *testing.T) *vaultSetup {
	address := agenttest.Loopback(agenttest.ReservePorts(t).HTTP)
	background(t, "vault", "server", "-dev", "-dev-no-store-token", "-dev-root-token-id", setupRoot, "-dev-listen-address", address)
	s := &vaultSetup{T: t, allocDir: t.TempDir()}
	s.agent = agenttest.StartNomad(t, agenttest.NomadClient, fmt.Sprintf("client { alloc_dir = %q }", s.allocDir),
		fmt.Sprintf("vault { enabled = true, address = %q }", "http://"+address))
	t.Cleanup(func() { s.agent.StopJobs("") })
	s.jwks = s.agent.URL() + "/.well-known/jwks.json"
	var err error
	s.vault, err = vault.NewClient(&vault.Config{Address: "http://" + address, HttpClient: http.DefaultClient})
	s.must(err)
	s.vault.SetToken(setupRoot)
	agenttest.Eventually(t, "Vault's KV engine", func() bool {
		_, err := s.vault.KVv2("secret").Put(t.Context(), "ready", map[string]any{"a": "b"})
		return err == nil
	})
	return s
}

func (s *vaultSetup) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// run runs a program's `setup vault`, and checks its exit code and that its output has each of want.
func (s *vaultSetup) run(cmd *exec.Cmd, code int, want ...string) {
	s.Helper()
	cmd.Env = append(cmd.Env, "VAULT_ADDR="+s.vault.Address(), "VAULT_TOKEN="+setupRoot, "NOMAD_ADDR="+s.agent.URL(), "CHECKPOINT_DISABLE=1")
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		s.must(err)
	}
	text := strings.Join(strings.Fields(string(out)), " ")
	if cmd.ProcessState.ExitCode() != code || strings.Contains(text, setupRoot) {
		s.Fatalf("%v exited with %d, want %d and no token:\n%s", cmd.Args, cmd.ProcessState.ExitCode(), code, out)
	}
	for _, fragment := range want {
		if !strings.Contains(text, fragment) {
			s.Fatalf("%v printed no %q:\n%s", cmd.Args, fragment, out)
		}
	}
}

// login runs the job shop in a namespace, and trades its task's identity for a Vault token.
func (s *vaultSetup) login(namespace string) *vault.Client {
	s.agent.Do("", "PUT", "/v1/namespace/"+namespace, nomad.Namespace{Name: namespace}).Want(http.StatusOK)
	task := nomad.NewTask("app", "raw_exec").SetConfig("command", "/bin/sleep").SetConfig("args", []string{"600"})
	task.Identities = []*nomad.WorkloadIdentity{{Name: "login", Audience: []string{"vault.io"}, File: true, Filepath: "local/" + namespace}}
	job := &nomad.Job{ID: new("shop"), Namespace: &namespace, TaskGroups: []*nomad.TaskGroup{nomad.NewTaskGroup("web", 1).AddTask(task)}}
	s.agent.Do("", "PUT", "/v1/jobs", nomad.JobRegisterRequest{Job: job}).Want(http.StatusOK)
	var files []string
	agenttest.Eventually(s, "the task's identity", func() bool {
		files, _ = filepath.Glob(filepath.Join(s.allocDir, "*/app/local", namespace))
		return files != nil
	})
	jwt, err := os.ReadFile(files[0])
	s.must(err)
	client, err := s.vault.Clone()
	s.must(err)
	client.ClearToken()
	reply, err := client.Logical().Write("auth/jwt-nomad/login", map[string]any{"jwt": string(jwt)})
	s.must(err)
	client.SetToken(reply.Auth.ClientToken)
	return client
}

func (s *vaultSetup) wantReads(client *vault.Client, paths map[string]bool) {
	s.Helper()
	for path, allowed := range paths {
		_, err := s.vault.KVv2("secret").Put(s.Context(), path, map[string]any{"a": "b"})
		s.must(err)
		if _, err := client.KVv2("secret").Get(s.Context(), path); (err == nil) != allowed {
			s.Errorf("reading %s: %v, want allowed = %t", path, err, allowed)
		}
	}
}

func (s *vaultSetup) write(path string, data map[string]any) {
	s.Helper()
	_, err := s.vault.Logical().Write(path, data)
	s.must(err)
}

func (s *vaultSetup) wantField(path, field, want string) {
	s.Helper()
	reply, err := s.vault.Logical().Read(path)
	s.must(err)
	if reply == nil || !strings.Contains(fmt.Sprint(reply.Data[field]), want) {
		s.Fatalf("%s of %s lacks %q: %+v", field, path, want, reply)
	}
}

func TestSetupVault(t *testing.T) {
	t.Parallel()
	s := newVaultSetup(t)
	const policy = "sys/policies/acl/" + setupName

	s.run(setupCommand("-jwks-url", s.jwks), 1, "create auth method jwt-nomad", "Not confirmed")
	s.run(setupCommand("-check"), 1, "The nodes and jobs are ready", "create auth method jwt-nomad", "Vault is not ready")
	s.run(setupCommand("-y", "-jwks-url", s.agent.URL()+"/nothing"), 1, "create the configuration of jwt-nomad", "as Vault reaches it")
	s.run(setupCommand("-y", "-jwks-url", s.jwks), 0, "in place auth method", "create role nomad-workloads", `jwt_auth_backend_path = "jwt-nomad"`)
	s.run(setupCommand(), 0, "Nothing to change")
	s.run(setupCommand("-check"), 0, "in place policy")
	s.run(exec.Command("nomad", "setup", "vault", "-check"), 0, "ready")

	// A job reads its own secrets, and not those of a job of the same ID that logs in later.
	first, second := s.login("first"), s.login("second")
	s.wantReads(first, map[string]bool{"first/shop": true, "first/shop/db": true, "first/shop2": false, "second/shop": false})
	s.wantReads(second, map[string]bool{"second/shop": true, "first/shop": false})
	for path, allowed := range map[string]bool{"first/shop": true, "first": false, "second/shop": false, "": false} {
		if _, err := first.Logical().List("secret/metadata/" + path); (err == nil) != allowed {
			t.Errorf("listing %q: %v, want allowed = %t", path, err, allowed)
		}
	}

	// An option changes what it names, and nothing else.
	s.write(setupConf, map[string]any{"jwks_url": s.jwks, "bound_issuer": "mine"})
	s.run(setupCommand("-y", "-jwks-url", s.jwks+"?again", "-kv-path", "/apps/"), 0, "in place of "+s.jwks, "in place of secret/data", "no KV engine of version 2 at apps/")
	s.wantField(setupConf, "jwks_url", "?again")
	s.wantField(setupConf, "bound_issuer", "mine")
	s.run(setupCommand("-y"), 0, "Nothing to change")
	s.wantField(policy, "policy", `"apps/data/`)

	// What an operator has changed or added is kept.
	s.write(setupRole, map[string]any{"role_type": "jwt", "token_period": "5m"})
	s.must(s.vault.Sys().PutPolicy(setupName, `path "mine" { capabilities = ["read"] }`))
	s.run(setupCommand("-y", "-kv-path", "secret"), 0, "keep policy", "keep role nomad-workloads token_period is 300, not 1800", "Nothing to change")
	s.wantField(policy, "policy", "mine")
	s.write(setupRole+"-more", map[string]any{"role_type": "jwt", "user_claim": "sub", "bound_audiences": "vault.io"})
	s.run(setupCommand("-destroy"), 1, "Not confirmed")
	s.run(setupCommand("-destroy", "-y"), 0, "delete policy nomad-workloads it has been changed", "keep auth method jwt-nomad it has other roles: nomad-workloads-more")
	_, err := s.vault.Logical().Delete(setupRole + "-more")
	s.must(err)
	s.run(setupCommand("-destroy", "-y"), 0, "delete auth method")
	s.run(setupCommand("-destroy", "-y"), 0, "Nothing to change")

	// Nomad's own set-up is kept, and its danger is named.
	s.run(exec.Command("nomad", "setup", "vault", "-y", "-jwks-url", s.jwks), 0)
	s.run(setupCommand(), 0, "keep policy", "can read each other's secrets", "Nothing to change")
	first = s.login("third")
	s.login("fourth")
	s.wantReads(first, map[string]bool{"fourth/shop": true})
}
