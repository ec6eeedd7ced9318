package driver

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestCredentialHelpers(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir+":/usr/bin:/bin")
	write := func(name, text string) string {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	for name, script := range map[string]string{
		"echo":    `printf '{"Username": "%s", "Secret": "%s"}' "$1" "$(cat)"`,
		"token":   `echo '{"Username": "<token>", "Secret": "refresh"}'`,
		"empty":   `echo credentials not found in native keychain; exit 1`,
		"broken":  `echo hush; echo hush >&2; exit 3`,
		"garbled": `echo hush`,
		"endless": `yes hush`,
		"slow":    `sleep 600`,
	} {
		write("docker-credential-"+name, "#!/bin/sh\n"+script)
	}
	const stored = `"auths": {"r.example": {"auth": "bWU6ZmlsZQ=="}}`
	for _, c := range []struct{ file, helper, domain, want string }{
		{"", "echo", "r.example", "get r.example  <nil>"},
		{"", "echo", "docker.io", "get https://index.docker.io/v1/  <nil>"},
		{"", "token", "r.example", "  refresh <nil>"},
		{"", "empty", "r.example", "   <nil>"},
		{`{` + stored + `, "credsStore": "broken"}`, "broken", "r.example", "me file  <nil>"},
		{`{` + stored + `, "credHelpers": {"R.example": "echo"}}`, "", "r.example", "get r.example  <nil>"},
		{`{"auths": {"https://r.example": {}}, "credsStore": "echo"}`, "", "r.example", "get https://r.example  <nil>"},
		{`{"credsStore": "empty"}`, "echo", "other.example", "get other.example  <nil>"},
		{`{"credsStore": "../echo"}`, "", "r.example", "may not be a path"},
		{"", "broken", "r.example", "failed for r.example: exit status 3"},
		{"", "garbled", "r.example", "did not answer with a login"},
		{"", "endless", "r.example", "wrote more than"},
		{"", "absent", "r.example", "docker-credential-absent is not on the agent's PATH"},
		{"", "slow", "r.example", "did not answer in time"},
	} {
		auth := RegistryAuth{Helper: c.helper}
		if c.file != "" {
			auth.Config = write("config.json", c.file)
		}
		limit := time.Minute
		if c.helper == "slow" {
			limit = 50 * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		login, err := auth.login(ctx, c.domain)
		cancel()
		if got := fmt.Sprintln(login.Username, login.Password, login.IdentityToken, err); !strings.Contains(got, c.want) || strings.Contains(got, "hush") {
			t.Errorf("%+v\ngot %s", c, got)
		}
	}
}
