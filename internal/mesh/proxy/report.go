package proxy

import (
	"context"
	"net/http"

	"muster/internal/lib/wait"
)

// reportListening sends a PUT to Config.ReportPath, until one succeeds.
func (p *Proxy) reportListening(ctx context.Context) {
	retries := wait.NewBackoff(firstRetry, lastRetry)
	for ctx.Err() == nil {
		_, err := p.agent.callWithTimeout(ctx, request{method: http.MethodPut, path: p.config.ReportPath}, nil)
		if err == nil || ctx.Err() != nil {
			return
		}
		p.log.warn("cannot report that the proxy listens, and will keep trying", "error", err)
		retries.Sleep(ctx)
	}
}
