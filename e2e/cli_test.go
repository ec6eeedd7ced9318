//go:build unix

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/login/oidcauth/oidctest"
	_ "muster/internal/cli" // so that a change to it is not answered from the test cache
)

// TestCLI runs the transcripts in testdata/cli. Beside testscript's own commands they have:
//
//	serve [HCL...]            start an agent, and set CONSUL_HTTP_ADDR and DATA_DIR
//	serve-leaderless [HCL...] likewise, but the server waits for two others
//	schedule [HCL...]         start a Nomad server that runs tasks too, and set NOMAD_ADDR
//	serve-both                start an agent with both APIs and ACLs, and set both addresses
//	provider FILE             start an OIDC provider, and write an auth method's Config for it
//	browse                    sign in at the provider, once ./xdg-open has been given an address
//	capture NAME STREAM RE    set a variable to RE's first group in stdout or stderr
//	until RE PROGRAM [ARG...] run a program until its output matches
//	exit CODE PROGRAM [ARG...] run a program, and check its exit code
//	mode FILE OCTAL           check a file's permissions
//
// $DENY is the HCL for default-deny ACLs, and $ROOT their management token.
func TestCLI(t *testing.T) {
	bin := t.TempDir()
	if out, err := exec.Command("go", "build", "-o", bin, "muster/cmd/muster").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, name := range []string{"consul", "nomad"} {
		if err := os.Symlink("muster", filepath.Join(bin, name)); err != nil {
			t.Fatal(err)
		}
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/cli",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+":"+env.Getenv("PATH"))
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("CONSUL_HTTP_ADDR", "unix://"+env.WorkDir+"/no-agent") // never an agent that the machine runs
			env.Setenv("NOMAD_ADDR", "unix://"+env.WorkDir+"/no-agent")
			env.Setenv("DOCKER_HOST", "unix://"+env.WorkDir+"/no-engine")
			env.Setenv("CONTAINER_HOST", "unix://"+env.WorkDir+"/no-engine")
			env.Setenv("DENY", agenttest.Deny)
			env.Setenv("ROOT", agenttest.Root)
			env.Values["t"] = env.T()
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"serve": scriptServe(1), "serve-leaderless": scriptServe(3),
			"schedule": scriptSchedule, "capture": scriptCapture, "until": scriptUntil, "mode": scriptMode, "exit": scriptExit,
			"serve-both": scriptServeBoth, "provider": scriptProvider, "browse": scriptBrowse,
		},
	})
}

func scriptServe(expect int) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, _ bool, hcl []string) {
		t := ts.Value("t").(testing.TB)
		dir := t.TempDir()
		args := []string{"-server", fmt.Sprint("-bootstrap-expect=", expect), "-node=alpha", "-data-dir", dir}
		for _, fragment := range hcl {
			args = append(args, "-hcl", fragment)
		}
		agent := agenttest.Run(t, args...)
		if expect == 1 {
			agent.AwaitLeader()
		}
		ts.Setenv("CONSUL_HTTP_ADDR", agent.URL())
		ts.Setenv("DATA_DIR", dir)
	}
}

func scriptSchedule(ts *testscript.TestScript, _ bool, hcl []string) {
	t := ts.Value("t").(testing.TB)
	agent := agenttest.StartNomad(t, append(hcl, agenttest.NomadClient)...)
	t.Cleanup(func() { agent.StopJobs(agenttest.Root) })
	ts.Setenv("NOMAD_ADDR", agent.URL())
}

func scriptServeBoth(ts *testscript.TestScript, _ bool, _ []string) {
	consul, nomad := agenttest.StartBoth(ts.Value("t").(testing.TB), agenttest.Deny, agenttest.NomadACL)
	ts.Setenv("CONSUL_HTTP_ADDR", consul.URL())
	ts.Setenv("NOMAD_ADDR", nomad.URL())
}

func scriptCapture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[2]).FindStringSubmatch(ts.ReadFile(args[1]))
	if match == nil {
		ts.Fatalf("no match for %s in %s", args[2], args[1])
	}
	ts.Setenv(args[0], match[1])
}

func scriptUntil(ts *testscript.TestScript, _ bool, args []string) {
	want := regexp.MustCompile("(?m)" + args[0])
	agenttest.Eventually(ts.Value("t").(testing.TB), fmt.Sprint(args), func() bool {
		return ts.Exec(args[1], args[2:]...) == nil && want.MatchString(ts.ReadFile("stdout"))
	})
}

func scriptExit(ts *testscript.TestScript, _ bool, args []string) {
	code, err := 0, ts.Exec(args[1], args[2:]...)
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = failure.ExitCode(), nil
	}
	if ts.Check(err); fmt.Sprint(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

func scriptMode(ts *testscript.TestScript, _ bool, args []string) {
	info, err := os.Stat(ts.MkAbs(args[0]))
	ts.Check(err)
	if got := fmt.Sprintf("%#o", info.Mode().Perm()); got != args[1] {
		ts.Fatalf("%s has mode %s, want %s", args[0], got, args[1])
	}
}

func scriptProvider(ts *testscript.TestScript, _ bool, args []string) {
	provider := oidctest.Start(ts.Value("t").(testing.TB))
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(provider.Config()), 0o600))
	ts.Check(os.WriteFile(ts.MkAbs("xdg-open"), []byte("#!/bin/sh\necho \"$1\" >opening && mv opening opened\n"), 0o700))
	ts.Setenv("PATH", ts.MkAbs(".")+":"+ts.Getenv("PATH"))
}

func scriptBrowse(ts *testscript.TestScript, _ bool, _ []string) {
	opened := ts.MkAbs("opened")
	agenttest.Eventually(ts.Value("t").(testing.TB), "an address to open", func() bool {
		_, err := os.Stat(opened)
		return err == nil
	})
	address := strings.TrimSpace(ts.ReadFile(opened))
	ts.Check(os.Remove(opened))
	reply, err := http.Get(address)
	ts.Check(err)
	ts.Check(reply.Body.Close())
}
