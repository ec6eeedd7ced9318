package agent

import (
	"slices"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/serf/serf"

	"muster/internal/config"
	"muster/internal/ops/member"
)

// A server that meets no other within firstServerWait is ready all the same: it
// may be the first, and whoever starts the second may be waiting for it.
const firstServerWait = 10 * time.Second

// A notifier tells systemd how the agent is, if NOTIFY_SOCKET is set.
type notifier struct {
	mu    sync.Mutex
	state string // the last one sent
}

// notify reports the state to, if the last one was from. So a reload cannot make an
// agent ready before it has joined, nor again once it is stopping.
func (a *Agent) notify(from, to string) {
	a.systemd.mu.Lock()
	defer a.systemd.mu.Unlock()
	if a.systemd.state == to || a.systemd.state != from && to != daemon.SdNotifyStopping {
		return
	}
	a.systemd.state = to
	if to == daemon.SdNotifyReloading {
		to += "\n" + daemon.SdNotifyMonotonicUsec() // Type=notify-reload requires it
	}
	if _, err := daemon.SdNotify(false, to); err != nil {
		a.logger.Warn("could not notify systemd", "error", err)
	}
}

// notifyReady waits until an agent that was told to join has met a server.
func (a *Agent) notifyReady(c *config.Config) {
	mustJoin := len(c.RetryJoin)+len(c.RetryJoinLookups) > 0 && !c.Bootstrap
	var timeout <-chan time.Time
	if c.Server {
		timeout = time.After(firstServerWait)
	}
	isOtherServer := func(m serf.Member) bool {
		return m.Status == serf.StatusAlive && m.Name != c.NodeName && member.ProfileOf(m).Server
	}
	for mustJoin {
		changed := a.cluster.pool.Changed()
		if slices.ContainsFunc(a.cluster.pool.Members(), isOtherServer) {
			break
		}
		select {
		case <-changed:
		case <-timeout:
			mustJoin = false
		case <-a.ctx.Done():
			return
		}
	}
	a.notify("", daemon.SdNotifyReady)
}

func (a *Agent) notifyStopping() { a.notify("", daemon.SdNotifyStopping) }

func (a *Agent) notifyReloading() (done func()) {
	a.notify(daemon.SdNotifyReady, daemon.SdNotifyReloading)
	return func() { a.notify(daemon.SdNotifyReloading, daemon.SdNotifyReady) }
}
