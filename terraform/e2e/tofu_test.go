//go:build clients

// Package e2e_test runs the provider under real OpenTofu, against agents on loopback.
package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

const root = agenttest.Root

// home holds the provider. OpenTofu installs nothing: it runs that as an override, which needs no init and no checksum.
var home string

func TestMain(m *testing.M) {
	agenttest.Hook()
	err := install()
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(home)
	os.Exit(code)
}

func install() (err error) {
	if _, err := exec.LookPath("tofu"); err != nil {
		return err
	}
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "TF_") || strings.HasSuffix(name, "_TOKEN") || strings.HasSuffix(name, "_TOKEN_FILE") {
			_ = os.Unsetenv(name)
		}
	}
	if home, err = os.MkdirTemp("", "muster-tofu"); err != nil {
		return err
	}
	binary := filepath.Join(home, "terraform-provider-muster")
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", binary, "..").CombinedOutput(); err != nil {
		return fmt.Errorf("build the provider: %w\n%s", err, out)
	}
	settings := fmt.Sprintf("provider_installation {\n dev_overrides { \"local/muster/muster\" = %q }\n}\n", home)
	return os.WriteFile(filepath.Join(home, "tofurc"), []byte(settings), 0o600)
}

// A project is a directory that OpenTofu runs in.
type project struct {
	t                     *testing.T
	dir                   string
	consul, nomad         string // addresses
	token, nomadToken, dc string // for the provider block
	tls                   string // further attributes for it, and for its nomad block
	env                   []string
}

const nowhere = "http://127.0.0.1:1"

// newProject returns a project whose provider has the management token.
func newProject(t *testing.T, consul, nomad, config string) *project {
	p := &project{t: t, dir: t.TempDir(), consul: consul, nomad: nomad, token: root, nomadToken: root}
	p.write("require.tf", "terraform {\n required_providers {\n muster = { source = \"local/muster/muster\" }\n }\n}\n")
	p.configure(config)
	return p
}

func (p *project) write(name, text string) {
	p.t.Helper()
	if err := os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o600); err != nil {
		p.t.Fatal(err)
	}
}

func (p *project) configure(config string) { p.write("main.tf", config) }

func (p *project) read(name string) string {
	p.t.Helper()
	text, err := os.ReadFile(filepath.Join(p.dir, name))
	if err != nil {
		p.t.Fatal(err)
	}
	return string(text)
}

// edit replaces each text in the configuration with the one after it.
func (p *project) edit(pairs ...string) {
	p.t.Helper()
	config := p.read("main.tf")
	for pair := range slices.Chunk(pairs, 2) {
		if !strings.Contains(config, pair[0]) {
			p.t.Fatalf("the configuration has no %s", pair[0])
		}
		config = strings.ReplaceAll(config, pair[0], pair[1])
	}
	p.configure(config)
}

func (p *project) run(args ...string) (string, error) {
	p.write("provider.tf", fmt.Sprintf("provider \"muster\" {\n address = %q\n token = %q\n datacenter = %q\n%s\n nomad {\n address = %q\n secret_id = %q\n%s\n }\n}\n",
		p.consul, p.token, p.dc, p.tls, p.nomad, p.nomadToken, p.tls))
	cmd := exec.CommandContext(p.t.Context(), "tofu", args...)
	cmd.Dir, cmd.Env = p.dir, append(os.Environ(), "HOME="+home, "TF_CLI_CONFIG_FILE="+filepath.Join(home, "tofurc"), "TF_IN_AUTOMATION=1", "TF_INPUT=0", "GOGC=400",
		"TF_CLI_ARGS=-no-color", "TF_CLI_ARGS_apply=-auto-approve", "TF_CLI_ARGS_destroy=-auto-approve")
	cmd.Env = append(cmd.Env, p.env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (p *project) must(args ...string) string {
	p.t.Helper()
	out, err := p.run(args...)
	if err != nil {
		p.t.Fatalf("tofu %v: %v\n%s", args, err, out)
	}
	return out
}

// fails runs a command that must fail, saying each of texts.
func (p *project) fails(command string, texts ...string) string {
	p.t.Helper()
	out, err := p.run(strings.Fields(command)...)
	if err == nil {
		p.t.Fatalf("tofu %s succeeded:\n%s", command, out)
	}
	says(p.t, out, texts...)
	return out
}

func (p *project) settled() {
	p.t.Helper()
	p.must("plan", "-detailed-exitcode")
}

// hides fails if out holds any of the secrets.
func hides(t *testing.T, out string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if strings.Contains(out, secret) {
			t.Fatalf("%q is shown in:\n%s", secret, out)
		}
	}
}

func says(t *testing.T, out string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(out, text) {
			t.Fatalf("no %q in:\n%s", text, out)
		}
	}
}

type state struct {
	Outputs   map[string]struct{ Value json.RawMessage }
	Resources []struct {
		Mode, Type, Name string
		Instances        []struct{ Attributes map[string]json.RawMessage }
	}
}

func (p *project) state() (s state) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.read("terraform.tfstate")), &s); err != nil {
		p.t.Fatal(err)
	}
	return s
}

// addresses returns the resources in the state.
func (p *project) addresses() (found []string) {
	for _, r := range p.state().Resources {
		if r.Mode == "managed" && len(r.Instances) > 0 {
			found = append(found, r.Type+"."+r.Name)
		}
	}
	return found
}

// attribute returns a string from the state.
func (p *project) attribute(address, name string) (text string) {
	p.t.Helper()
	for _, r := range p.state().Resources {
		if r.Mode == "managed" && r.Type+"."+r.Name == address && json.Unmarshal(r.Instances[0].Attributes[name], &text) == nil {
			return text
		}
	}
	p.t.Fatalf("the state has no %s.%s", address, name)
	return ""
}

func fixture(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
