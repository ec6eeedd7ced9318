package agent

import (
	"context"
	"io"

	"github.com/hashicorp/go-hclog"

	"muster/internal/config"
	"muster/internal/lib/logging"
	"muster/internal/ops/telemetry"
)

// openLog comes first, so the log is closed last.
func (a *Agent) openLog(c *config.Config, console io.Writer) error {
	var settings logging.Config
	if c.LogFile != "" {
		settings.File = &logging.FileConfig{Path: c.LogFile, MaxBytes: c.LogRotateBytes, MaxAge: c.LogRotateDuration, MaxFiles: c.LogRotateMaxFiles}
	}
	if c.EnableSyslog {
		settings.Syslog = &logging.SyslogConfig{Facility: c.SyslogFacility, Socket: c.SyslogSocket}
	}
	out, err := logging.Open(console, settings)
	if err != nil {
		return err
	}
	a.logger = hclog.NewInterceptLogger(&hclog.LoggerOptions{
		Name: "agent", Level: telemetry.ParseLevel(c.LogLevel), JSONFormat: c.LogJSON, Output: out,
	})
	a.onClose(func() error {
		if err := a.failure(); err != nil {
			a.logger.Error("stopped", "error", err)
		} else {
			a.logger.Info("stopped")
		}
		return out.Close()
	})
	a.background(func(ctx context.Context) {
		for {
			select {
			case err := <-out.Errors():
				a.logger.Warn("log lines are being lost", "error", err)
			case <-ctx.Done():
				return
			}
		}
	})
	return nil
}
