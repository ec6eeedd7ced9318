package driver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	helperclient "github.com/docker/docker-credential-helpers/client"
	"github.com/docker/docker-credential-helpers/credentials"
	"github.com/moby/moby/api/types/registry"
)

// This file finds the client's login to a registry. No error quotes a file or a helper, since either may hold a secret anywhere.

const (
	maxAuthFile = 1 << 20
	// A credential helper has helperTime to answer, in at most maxHelperOutput bytes.
	helperTime      = 30 * time.Second
	maxHelperOutput = 64 << 10

	dockerHub       = "docker.io"
	dockerHubServer = "https://index.docker.io/v1/" // as `docker login` stores it
)

// login returns the login to a registry from auth.config, or else from auth.helper. It is zero if neither has one.
func (a RegistryAuth) login(ctx context.Context, domain string) (login registry.AuthConfig, err error) {
	if a.Config != "" {
		if login, err = storedLogin(ctx, a.Config, domain); err != nil {
			return login, fmt.Errorf("the client's auth.config: %w", err)
		}
	}
	if a.Helper != "" && !hasSecret(login) {
		if login, err = askHelper(ctx, a.Helper, serverOf(domain)); err != nil {
			return login, fmt.Errorf("the client's auth.helper: %w", err)
		}
	}
	return login, nil
}

func hasSecret(login registry.AuthConfig) bool {
	return login.Password != "" || login.IdentityToken != "" || login.RegistryToken != ""
}

// storedLogin finds a registry's login in a file that `docker login` wrote: from the
// registry's own helper in credHelpers, or else from the file itself, or else from credsStore.
func storedLogin(ctx context.Context, file, domain string) (login registry.AuthConfig, _ error) {
	f, err := os.Open(file)
	if err != nil {
		return login, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxAuthFile))
	var stored struct {
		Auths       map[string]registry.AuthConfig
		CredHelpers map[string]string
		CredsStore  string
	}
	if err != nil || json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &stored) != nil {
		return login, fmt.Errorf("%s is not a Docker config.json of at most %d bytes", file, maxAuthFile)
	}
	if server := keyOf(stored.CredHelpers, domain); stored.CredHelpers[server] != "" {
		return askHelper(ctx, stored.CredHelpers[server], serverOf(domain))
	}
	server := keyOf(stored.Auths, domain)
	login = stored.Auths[server]
	login.ServerAddress = server
	if login.Auth != "" {
		pair, err := base64.StdEncoding.DecodeString(login.Auth)
		if err != nil {
			return registry.AuthConfig{}, fmt.Errorf("the login to %s in %s is not in base64", domain, file)
		}
		login.Username, login.Password, _ = strings.Cut(string(pair), ":")
		login.Auth = ""
	}
	if !hasSecret(login) && stored.CredsStore != "" {
		return askHelper(ctx, stored.CredsStore, cmp.Or(server, serverOf(domain)))
	}
	return login, nil
}

// keyOf returns the last key that names the registry, or "".
func keyOf[V any](servers map[string]V, domain string) (key string) {
	for _, server := range slices.Sorted(maps.Keys(servers)) {
		if registryOf(server) == strings.ToLower(domain) {
			key = server
		}
	}
	return key
}

// registryOf returns the domain of a key such as "https://index.docker.io/v1/", as an image's name spells it.
func registryOf(server string) string {
	server = strings.ToLower(server)
	domain, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(server, "https://"), "http://"), "/")
	if domain == "index.docker.io" || domain == "registry-1.docker.io" {
		return dockerHub
	}
	return domain
}

// serverOf returns the name under which a credential helper knows a registry.
func serverOf(domain string) string {
	if domain == dockerHub {
		return dockerHubServer
	}
	return domain
}

// askHelper runs docker-credential-NAME, from the agent's PATH. The login is zero if the helper has none for the server.
func askHelper(ctx context.Context, name, server string) (login registry.AuthConfig, _ error) {
	if strings.Contains(name, "/") {
		return login, errors.New("the name of a credential helper may not be a path")
	}
	ctx, cancel := context.WithTimeout(ctx, helperTime)
	defer cancel()
	program := "docker-credential-" + name
	var run helperRun
	found, err := helperclient.Get(func(args ...string) helperclient.Program {
		run.cmd = exec.CommandContext(ctx, program, args...)
		return &run
	}, server)
	switch {
	case credentials.IsErrCredentialsNotFound(err):
		return login, nil
	case err != nil && ctx.Err() != nil:
		return login, fmt.Errorf("%w: %s did not answer in time", ErrTransient, program)
	case run.overflowed:
		return login, fmt.Errorf("%s wrote more than %d bytes", program, maxHelperOutput)
	case errors.Is(run.failure, exec.ErrNotFound):
		return login, fmt.Errorf("%s is not on the agent's PATH", program)
	case run.failure != nil:
		return login, fmt.Errorf("%w: %s failed for %s: %w", ErrTransient, program, server, run.failure)
	case err != nil:
		return login, fmt.Errorf("%s did not answer with a login in JSON", program)
	case found.Username == "<token>": // the protocol's mark for an identity token
		return registry.AuthConfig{IdentityToken: found.Secret, ServerAddress: server}, nil
	}
	return registry.AuthConfig{Username: found.Username, Password: found.Secret, ServerAddress: server}, nil
}

// A helperRun is the library's Program with limits. The helper's stderr is dropped.
type helperRun struct {
	cmd        *exec.Cmd
	output     []byte
	overflowed bool
	failure    error
}

func (r *helperRun) Input(in io.Reader) { r.cmd.Stdin = in }

func (r *helperRun) Output() ([]byte, error) {
	r.cmd.Stdout = r
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	r.cmd.Cancel = func() error { return syscall.Kill(-r.cmd.Process.Pid, syscall.SIGKILL) }
	r.cmd.WaitDelay = time.Second
	r.failure = r.cmd.Run()
	if errors.Is(r.failure, exec.ErrWaitDelay) { // it has answered, and left a program such as gpg-agent running
		r.failure = nil
	}
	return r.output, r.failure
}

func (r *helperRun) Write(p []byte) (int, error) {
	if len(r.output)+len(p) > maxHelperOutput {
		r.overflowed = true
		return 0, errors.Join(io.ErrShortWrite, r.cmd.Cancel())
	}
	r.output = append(r.output, p...)
	return len(p), nil
}
