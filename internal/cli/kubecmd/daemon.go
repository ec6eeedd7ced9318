package kubecmd

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"muster/internal/cli/command"
	"muster/internal/kube/podlogin"
)

// A daemon holds the options of the commands that run for as long as their pod.
type daemon struct {
	podlogin.Config
	caFile   string
	logLevel string
	logJSON  bool
}

func declareDaemon(f *command.Flags) *daemon {
	d := new(daemon)
	f.StringVar(&d.Server, "server-url", "", "The `URL` of the servers' HTTP API")
	f.StringVar(&d.AuthMethod, "auth-method", "", "With ACLs, the `name` of the auth method to log in to")
	f.StringVar(&d.logLevel, "log-level", "info", "The least level to log: `trace|debug|info|warn|error`")
	f.BoolVar(&d.logJSON, "log-json", false, "Log in JSON")
	return d
}

func (d *daemon) declareLogin(f *command.Flags) {
	f.StringVar(&d.BearerFile, "bearer-token-file", "", "With -auth-method, the `file` of the service account's token")
}

func (d *daemon) declareCAFile(f *command.Flags) {
	f.StringVar(&d.caFile, "ca-file", "", "The `file` of the servers' CA certificate")
}

// open reads the file that -ca-file names, if it names one, and opens a session with the servers.
func (d *daemon) open(ctx context.Context) (_ *podlogin.Session, err error) {
	if d.caFile != "" {
		if d.CA, err = os.ReadFile(d.caFile); err != nil {
			return nil, err
		}
	}
	return podlogin.Open(ctx, d.Config)
}

// run calls serve with a context that SIGINT or SIGTERM ends. A second signal ends the process.
func (d *daemon) run(c *command.Call, name string, serve func(context.Context) error) error {
	level := hclog.LevelFromString(d.logLevel)
	if level == hclog.NoLevel {
		return errors.New("-log-level must be trace, debug, info, warn or error")
	}
	if d.Server == "" {
		return errors.New("-server-url is required")
	}
	d.Logger = hclog.New(&hclog.LoggerOptions{Name: name, Level: level, JSONFormat: d.logJSON, Output: c.Stdout})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	err := serve(ctx)
	if ctx.Err() != nil {
		return nil
	}
	return err
}
