package agent

import (
	"fmt"

	"muster/internal/auth/audit"
	"muster/internal/config"
	"muster/internal/lib/logging"
)

// openAudit comes before the steps that serve requests, so its closer runs after theirs.
func (a *Agent) openAudit(c *config.Config) error {
	file, err := logging.OpenFile(*c.Audit)
	if err != nil {
		return fmt.Errorf("audit log: %w", err)
	}
	log := audit.New(file, a.logger.Named("audit"))
	a.auditor, a.closers = log, append(a.closers, log.Close)
	return nil
}
