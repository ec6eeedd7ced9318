package client

import (
	"cmp"
	"context"
	"net/http"
	"path"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/net/netutil"

	"muster/internal/acl"
	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/client/consul"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
)

// A taskConsulHook gives the task its Consul token, if it is to have one.
// It gives a sidecar proxy a socket to the Consul API instead, so that the proxy never sees a token.
// A Connect-native task gets both if it cannot reach the node's loopback.
type taskConsulHook struct {
	noopHook
	task *taskRunner
}

func (h *taskConsulHook) resume(ctx context.Context, scope *hookScope) error {
	return h.prestart(ctx, scope)
}

func (h *taskConsulHook) prestart(ctx context.Context, scope *hookScope) error {
	spec := h.task.currentSpec()
	var err error
	if service, ok := jobspec.ProxiedService(spec); ok {
		err = h.serveProxySocket(scope, service)
	} else if err = h.serveNativeSocket(scope); err == nil {
		err = h.deliverToken(ctx, scope, spec)
	}
	if err != nil {
		return killError{err}
	}
	scope.markDone()
	return nil
}

// maxConsulConnections is the most that one task has open on its socket. Further ones wait.
const maxConsulConnections = 1024

func (h *taskConsulHook) serveProxySocket(scope *hookScope, service string) error {
	a := h.task.alloc
	token := func(ctx context.Context) (acl.Secret, error) { return a.serviceToken(ctx, service) }
	consulAPI := a.client.config.Consul.Agent.ForProxy(token)
	return h.serveSocket(scope, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut && r.URL.Path == driver.ProxyListeningPath {
			a.update(func() { h.task.listening = true })
			return
		}
		consulAPI.ServeHTTP(w, r)
	}))
}

func (h *taskConsulHook) serveNativeSocket(scope *hookScope) error {
	var service string
	h.task.alloc.locked(func() { service = h.task.nativeSocketService() })
	if service == "" {
		return nil
	}
	a := h.task.alloc
	// The task is the user's program, so the client's own token never stands in for the service's.
	token := func(ctx context.Context) (acl.Secret, error) { return a.consulToken(ctx, serviceOwner(service)) }
	agent := cmp.Or(a.client.config.Consul.ForTasks, a.client.config.Consul.Agent)
	return h.serveSocket(scope, agent.ForNative(token))
}

// nativeSocketService returns the Connect-native service of a task in its group's network, or "". It needs the allocation's lock.
func (t *taskRunner) nativeSocketService() string {
	group := t.alloc.group()
	s := jobspec.NativeService(group, t.name)
	if s == nil || t.driver == jobspec.ProxyDriver || !jobspec.JoinsGroupNetwork(group, t.spec()) {
		return ""
	}
	return t.alloc.serviceEnv(t).Expand(s.Name)
}

func (h *taskConsulHook) serveSocket(scope *hookScope, handler http.Handler) error {
	l, err := h.task.dir(nil).Listen(driver.ProxySocket)
	if err != nil {
		return err
	}
	scope.background(func(ctx context.Context) {
		consul.Serve(ctx, netutil.LimitListener(l, maxConsulConnections), handler)
	})
	return nil
}

// deliverToken logs in, for as long as that takes, and writes the token's file.
func (h *taskConsulHook) deliverToken(ctx context.Context, scope *hookScope, spec *api.Task) error {
	t := h.task
	var owner tokenOwner
	t.alloc.locked(func() { owner = t.consulTokenOwner() })
	if owner == "" {
		return nil
	}
	dir, err := t.ownedDir(spec)
	if err != nil {
		return err
	}
	var token acl.Secret
	err = scope.retry(ctx, func() (err error) {
		token, err = t.alloc.consulToken(ctx, owner)
		return err
	})
	if err != nil || token == "" {
		return err
	}
	return t.writeToken(ctx, scope, dir, path.Join(allocdir.Secrets, "consul_token"), token, 0o600)
}

// consulTokenOwner returns whose token the task itself is given, or "". It needs the allocation's lock.
func (t *taskRunner) consulTokenOwner() tokenOwner {
	group := t.alloc.group()
	if s := jobspec.NativeService(group, t.name); s != nil {
		return serviceOwner(t.alloc.serviceEnv(t).Expand(s.Name))
	}
	if (group.Consul != nil || t.spec().Consul != nil) && t.driver != jobspec.ProxyDriver {
		return taskOwner(t.name)
	}
	return ""
}

// consulVariables returns the variables that hold the task's Consul token and socket. It takes the allocation's lock.
func (t *taskRunner) consulVariables() map[string]string {
	vars := map[string]string{}
	t.alloc.locked(func() {
		if _, chosen := t.spec().Env["CONSUL_HTTP_ADDR"]; !chosen && t.nativeSocketService() != "" {
			vars["CONSUL_HTTP_ADDR"] = "unix://" + path.Join(t.env().Vars["NOMAD_SECRETS_DIR"], path.Base(driver.ProxySocket))
			vars["CONSUL_HTTP_SSL"] = "false"
		}
		if token := t.alloc.ConsulTokens[t.consulTokenOwner()]; token != "" {
			vars["CONSUL_TOKEN"] = token
			vars["CONSUL_HTTP_TOKEN"] = token
		}
	})
	return vars
}
