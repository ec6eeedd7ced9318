package client

import (
	"context"
	"fmt"
	"maps"
	"net"
	"path"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/client/consul"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// A tokenOwner is a task or a service that has a Consul token of its own.
type tokenOwner string

func taskOwner(name string) tokenOwner    { return tokenOwner("task/" + name) }
func serviceOwner(name string) tokenOwner { return tokenOwner("service/" + name) }

// consulToken returns h's token, and logs in if there is none yet. It is empty if h has no identity, or Consul no ACLs.
func (a *allocRunner) consulToken(ctx context.Context, h tokenOwner) (acl.Secret, error) {
	held := func() (token string, known bool) {
		a.locked(func() { token, known = a.ConsulTokens[h] })
		return token, known
	}
	if token, known := held(); known {
		return acl.Secret(token), nil
	}
	a.loggingIn.Lock()
	defer a.loggingIn.Unlock()
	if token, known := held(); known {
		return acl.Secret(token), nil
	}
	c := a.client.config.Consul
	kind, name, _ := strings.Cut(string(h), "/")
	task := name
	service := ""
	method := c.TaskAuthMethod
	if h == serviceOwner(name) {
		task = ""
		service = name
		method = c.ServiceAuthMethod
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	token, err := nodeapi.FetchConsulIdentity(ctx, a.client.config.Link, a.id, task, service)
	if token != "" {
		token, err = c.Agent.Login(ctx, method, token, map[string]string{"namespace": a.namespace, "job": a.jobID, "alloc": a.id, kind: name})
	}
	if err != nil {
		return "", fmt.Errorf("log in to Consul's auth method %q: %w", method, err)
	}
	a.update(func() {
		if a.ConsulTokens == nil {
			a.ConsulTokens = map[tokenOwner]string{}
		}
		a.ConsulTokens[h] = token.Reveal()
	})
	return token, nil
}

// tokenOr is consulToken, with a stand-in for an empty one.
func (a *allocRunner) tokenOr(ctx context.Context, h tokenOwner, fallback acl.Secret) (acl.Secret, error) {
	token, err := a.consulToken(ctx, h)
	if token == "" && err == nil {
		return fallback, nil
	}
	return token, err
}

func (a *allocRunner) serviceToken(ctx context.Context, name string) (acl.Secret, error) {
	return a.tokenOr(ctx, serviceOwner(name), a.client.config.Consul.Token)
}

// dropRefusedToken has h log in again if a refusal shows that its token is gone, or that it may need one after all.
func (a *allocRunner) dropRefusedToken(ctx context.Context, h tokenOwner, refusal error) {
	var token string
	a.locked(func() { token = a.ConsulTokens[h] })
	// A server that lags may not know a new token, which must then not be left behind.
	if consul.Status(refusal) == 403 && token == "" || consul.UnknownToken(refusal) && a.client.config.Consul.Agent.Logout(ctx, acl.Secret(token)) == nil {
		a.update(func() {
			maps.DeleteFunc(a.ConsulTokens, func(of tokenOwner, now string) bool { return of == h && now == token })
		})
	}
}

func (a *allocRunner) logOut(ctx context.Context) error {
	var tokens map[tokenOwner]string
	a.locked(func() { tokens = maps.Clone(a.ConsulTokens) })
	for h, token := range tokens {
		if c := a.client.config.Consul; token != "" && c.Own == nil {
			if err := c.Agent.Logout(ctx, acl.Secret(token)); err != nil {
				return fmt.Errorf("log out: %w", err)
			}
		}
		a.update(func() { delete(a.ConsulTokens, h) })
	}
	return nil
}

// askConsul reads for the task's templates.
func (t *taskRunner) askConsul(ctx context.Context, method, target string, body any) (consul.Reply, error) {
	c := t.alloc.client.config.Consul
	h := taskOwner(t.name)
	var lent acl.Secret
	if t.alloc.client.config.Template.UseConsulToken {
		lent = c.Token
	}
	token, err := t.alloc.tokenOr(ctx, h, lent)
	if err != nil {
		return consul.Reply{}, err
	}
	reply, err := c.Agent.Send(ctx, token, method, target, body)
	if err == nil {
		t.alloc.dropRefusedToken(ctx, h, reply.Err())
	}
	return reply, err
}

// consulTokenOwner returns whose token the task itself is given, or "". It needs a.mu.
func (t *taskRunner) consulTokenOwner() tokenOwner {
	group := t.alloc.group()
	if s := jobspec.NativeService(group, t.name); s != nil {
		return serviceOwner(t.alloc.serviceEnv(t).Expand(s.Name))
	} else if (group.Consul != nil || t.spec().Consul != nil) && t.driver != jobspec.ProxyDriver {
		return taskOwner(t.name)
	}
	return ""
}

// consulVariables takes the lock.
func (t *taskRunner) consulVariables() (vars map[string]string) {
	t.alloc.locked(func() {
		if token := t.alloc.ConsulTokens[t.consulTokenOwner()]; token != "" {
			vars = map[string]string{"CONSUL_TOKEN": token, "CONSUL_HTTP_TOKEN": token}
		}
	})
	return vars
}

// usesConsul takes the lock.
func (t *taskRunner) usesConsul() bool {
	return t.driver == jobspec.ProxyDriver || t.alloc.holds(func() bool { return t.consulTokenOwner() != "" })
}

// connectConsul gives the task its token, for as long as that takes, or a proxy its socket.
func (t *taskRunner) connectConsul(ctx context.Context, f *feed, spec *api.Task, dir allocdir.Task) error {
	if name, ok := jobspec.ProxiedService(spec); ok {
		l, err := listenIn(dir, driver.ProxySocket)
		if err == nil {
			token := func(ctx context.Context) (acl.Secret, error) { return t.alloc.serviceToken(ctx, name) }
			f.work.Go(func() { consul.Serve(ctx, l, t.alloc.client.config.Consul.Agent.ForProxy(token)) })
		}
		return err
	}
	var h tokenOwner
	t.alloc.locked(func() { h = t.consulTokenOwner() })
	if h == "" {
		return nil
	}
	var token acl.Secret
	if !t.persist(ctx, func() (err error) { token, err = t.alloc.consulToken(ctx, h); return err }) || token == "" {
		return ctx.Err()
	}
	return t.writeToken(ctx, dir, path.Join(allocdir.Secrets, "consul_token"), token, 0o600)
}

// listenIn makes a socket that whoever can enter its directory may use. Its path may be longer than an address holds.
func listenIn(dir allocdir.Task, name string) (net.Listener, error) {
	root, name, err := dir.Locate(name)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	parent, err := root.Open(path.Dir(name))
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	_ = root.Remove(name) // an earlier agent's
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", parent.Fd(), path.Base(name))})
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false)
	if err := root.Chmod(name, 0o666); err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}
