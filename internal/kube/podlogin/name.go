package podlogin

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/auth/kubename"
)

// AwaitName claims a service name, as a login does with ACLs, and keeps trying until ctx ends.
func (s *Session) AwaitName(ctx context.Context, service, namespace string) error {
	for retry := firstRetry; ; retry = min(2*retry, lastRetry) {
		err := s.takeName(ctx, service, namespace)
		if err == nil {
			return nil
		}
		s.config.Logger.Warn("cannot claim the service's name, and will keep trying", "error", err)
		select {
		case <-time.After(retry):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Session) takeName(ctx context.Context, service, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	err := kubename.Take(ctx, s.plain, service, namespace)
	// These come from servers of which some are not upgraded yet. The sync makes the claim once they are.
	if refusal, _ := errors.AsType[api.StatusError](err); refusal.Code == http.StatusNotFound || refusal.Code == http.StatusConflict {
		return nil
	}
	return err
}
