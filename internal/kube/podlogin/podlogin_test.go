package podlogin

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"muster/internal/agent/agenttest"
)

func TestBadSettingsFailAtOnce(t *testing.T) {
	for want, config := range map[string]Config{
		"http:// or https://": {Server: "127.0.0.1:8500"},
		"no certificate":      {Server: "https://127.0.0.1:8501", CA: []byte("nonsense")},
	} {
		if _, err := Open(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALoginIsRetriedAndItsBearerTokenNotLogged(t *testing.T) {
	const bearer = "the-bearer-token"
	file, log := filepath.Join(t.TempDir(), "token"), agenttest.NewLog(t)
	if err := os.WriteFile(file, []byte(bearer), 0o600); err != nil {
		t.Fatal(err)
	}
	config := Config{Server: agenttest.Start(t).URL(), AuthMethod: "absent", BearerFile: file, Logger: hclog.New(&hclog.LoggerOptions{Output: log})}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		_, err := Open(ctx, config)
		ended <- err
	}()
	agenttest.Eventually(t, "a second try", func() bool { return strings.Count(log.String(), "cannot log in") > 1 })
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) || strings.Contains(log.String(), bearer) {
		t.Errorf("got %v", err)
	}
}
