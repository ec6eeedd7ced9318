package workbench

import (
	"strings"
	"testing"

	"muster/internal/api/guard"
	record "muster/internal/auth/decisions"
	"muster/internal/cli/command"
)

func TestOnlyTheDenialsOfPollingAreMarked(t *testing.T) {
	for _, polling := range []bool{true, false} {
		var listed, shown strings.Builder
		denial := record.Record{Effect: guard.Refused, Request: "GET /v1/acl/tokens", Polling: polling}
		showDenials(&command.Call{Terminal: command.Terminal{Stdout: &listed}}, []record.Record{denial})
		showDecision(&command.Call{Terminal: command.Terminal{Stdout: &shown}}, denial)
		if strings.Contains(listed.String(), "(polling)") != polling || strings.Contains(shown.String(), "Polling:") != polling {
			t.Errorf("with Polling %v:\n%s%s", polling, &listed, &shown)
		}
	}
}
