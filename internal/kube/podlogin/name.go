package podlogin

import (
	"context"
	"net/http"

	"muster/internal/api/client"
	"muster/internal/auth/kubename"
	"muster/internal/lib/wait"
)

// AwaitName claims a service name, as a login does with ACLs, and keeps trying until ctx ends.
func (s *Session) AwaitName(ctx context.Context, service, namespace string) error {
	retry := wait.NewBackoff(firstRetry, lastRetry)
	for {
		err := s.takeName(ctx, service, namespace)
		if err == nil {
			return nil
		}
		s.config.Logger.Warn("cannot claim the service's name, and will keep trying", "error", err)
		if !retry.Sleep(ctx) {
			return ctx.Err()
		}
	}
}

func (s *Session) takeName(ctx context.Context, service, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	err := kubename.Take(ctx, s.plain, service, namespace)
	// These statuses mean that some servers are not upgraded yet. The sync makes the claim once they are.
	if status := client.Status(err); status == http.StatusNotFound || status == http.StatusConflict {
		return nil
	}
	return err
}
