package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/uuid"
)

// A cluster is some Consul agents with ACLs, each at an address of its own on loopback. The servers come first.
type cluster struct {
	*comparison
	hosts           []string
	processes       []*os.Process
	manager, loader string // tokens
	leader          int
}

func loopback(i int) string { return fmt.Sprint("127.0.0.", i+1) }

func (c *comparison) startCluster(ctx context.Context, program string, servers, clients int) (*cluster, error) {
	k := &cluster{comparison: c, manager: uuid.NewString(), loader: uuid.NewString()}
	for i := range servers + clients {
		k.hosts = append(k.hosts, loopback(i))
		role := ""
		if i < servers {
			role = fmt.Sprint("server = true\nbootstrap_expect = ", servers)
		}
		p, err := c.start(ctx, program, func(dir string) ([]string, error) {
			file := filepath.Join(dir, "agent.hcl")
			return []string{"agent", "-config-file", file}, os.WriteFile(file, fmt.Appendf(nil, `%s
				node_name = "agent-%d", data_dir = %q, bind_addr = %[4]q, client_addr = %[4]q, retry_join = [%q], retry_interval = "1s"
				log_level = "warn", disable_update_check = true
				limits { http_max_conns_per_client = 5000 }
				acl { enabled = true, default_policy = "deny", tokens { master = %[6]q, agent = %[6]q, default = %q } }`,
				role, i, filepath.Join(dir, "data"), loopback(i), loopback(0), k.manager, k.loader), 0o600)
		})
		if err != nil {
			return nil, err
		}
		k.processes = append(k.processes, p)
	}
	return k, k.prepare(ctx, servers)
}

// prepare makes the load's token, and returns once every server votes and every agent knows that token.
func (k *cluster) prepare(ctx context.Context, servers int) error {
	ask := func(agent int, token, method, path, body string) ([]byte, error) {
		ctx, closeConn := context.WithCancel(ctx)
		defer closeConn()
		return (&server{host: k.hosts[agent] + ":8500", token: token}).conn(ctx).do(method, path, []byte(body))
	}
	await := func(what string, agent int, token, method, path, body string, want func([]byte) bool) error {
		return until(ctx, what, func() error {
			reply, err := ask(agent, token, method, path, body)
			if err == nil && want != nil && !want(reply) {
				return errors.New("not yet")
			}
			return err
		})
	}
	// A production token has many rules, so this one gets 300 that the load does not use.
	rules := policy
	for i := range 100 {
		rules += fmt.Sprintf("key_prefix \"team-%d/\" { policy = \"write\" }\nkey \"team-%[1]d/secret\" { policy = \"deny\" }\nservice \"team-%[1]d\" { policy = \"read\" }\n", i)
	}
	if err := await("the policy", 0, k.manager, http.MethodPut, "/v1/acl/policy", fmt.Sprintf(`{"Name": "load", "Rules": %q}`, rules), nil); err != nil {
		return err
	}
	if _, err := ask(0, k.manager, http.MethodPut, "/v1/acl/token", fmt.Sprintf(`{"SecretID": %q, "Policies": [{"Name": "load"}]}`, k.loader)); err != nil {
		return err
	}
	allVote := func(reply []byte) bool { return bytes.Count(reply, []byte(`"Voter":true`)) == servers }
	if err := await("the voters", 0, k.manager, http.MethodGet, "/v1/operator/raft/configuration", "", allVote); err != nil {
		return err
	}
	for i := range k.hosts {
		if err := await("an agent", i, k.loader, http.MethodGet, "/v1/acl/token/self", "", nil); err != nil {
			return err
		}
	}
	leader, err := ask(0, "", http.MethodGet, "/v1/status/leader", "")
	for i, host := range k.hosts {
		if strings.Contains(string(leader), host+":") {
			k.leader = i
		}
	}
	return err
}

// load runs one workload at an agent.
func (k *cluster) load(ctx context.Context, agent int, workload string) (result, error) {
	b := k.newBench()
	b.server = server{host: k.hosts[agent] + ":8500", token: k.loader}
	b.dnsAddr = k.hosts[agent] + ":8600"
	return b.run(ctx, workload)
}

func (c *comparison) newBench() *bench {
	b := &bench{services: c.services, workers: defaultWorkers, duration: c.duration}
	b.revision.Store(time.Now().UnixMicro())
	return b
}

func (c *comparison) reads(ctx context.Context, p programs) ([]figure, error) {
	k, err := c.startCluster(ctx, p.consul, 1, 0)
	if err != nil {
		return nil, err
	}
	figures, err := k.readLoads(ctx, 0, "")
	if err != nil {
		return nil, err
	}
	memory, err := proportionalMemory(k.processes[0].Pid)
	if err != nil {
		return nil, err
	}
	fanOut, err := k.fanOut(ctx, 0, "")
	return append(figures, figure{"Memory after those loads", memory, mebibytes}, fanOut), err
}

func (c *comparison) agents(ctx context.Context, p programs) ([]figure, error) {
	const where = ", through a client agent"
	k, err := c.startCluster(ctx, p.consul, 1, 1)
	if err != nil {
		return nil, err
	}
	figures, err := k.readLoads(ctx, 1, where)
	if err != nil {
		return nil, err
	}
	fanOut, err := k.fanOut(ctx, 1, where)
	return append(figures, fanOut), err
}

func (k *cluster) readLoads(ctx context.Context, agent int, where string) (figures []figure, _ error) {
	if _, err := k.load(ctx, k.leader, "seed"); err != nil {
		return nil, err
	}
	for _, load := range []struct{ workload, name string }{{"kv-read", "Key reads"}, {"discovery", "A service's 50 healthy instances"}, {"dns", "DNS"}} {
		r, err := k.load(ctx, agent, load.workload)
		if err != nil {
			return nil, err
		}
		figures = append(figures, figure{load.name + where, r.Rate, perSecond})
	}
	return figures, nil
}

func (k *cluster) fanOut(ctx context.Context, agent int, where string) (figure, error) {
	r, err := k.load(ctx, agent, "fan-out")
	return figure{"One change reaching 1,000 watchers" + where, r.Last, milliseconds}, err
}

func (c *comparison) writes(ctx context.Context, p programs) ([]figure, error) {
	k, err := c.startCluster(ctx, p.consul, 3, 0)
	if err != nil {
		return nil, err
	}
	own, err := k.load(ctx, k.leader, "kv-write")
	if err = errors.Join(err, c.killOthers()); err != nil {
		return nil, err
	}
	other := own
	if p == c.reference {
		other, err = c.etcdWrites(ctx)
	}
	return []figure{{"Key writes on three servers", own.Rate, perSecond}, {"The same, beside etcd", other.Rate, perSecond}}, err
}

func (c *comparison) failover(ctx context.Context, p programs) ([]figure, error) {
	k, err := c.startCluster(ctx, p.consul, 3, 0)
	if err != nil {
		return nil, err
	}
	time.Sleep(time.Second) // so that the last follower has heard that it votes
	survivor := &server{host: k.hosts[(k.leader+1)%3] + ":8500", token: k.loader}
	began := time.Now()
	if err := k.processes[k.leader].Kill(); err != nil {
		return nil, err
	}
	err = until(ctx, "a write", func() error { return survivor.conn(ctx).put(keyPath(0), value(0, 1)) })
	return []figure{{"From the leader's death to the next write", millisecondsSince(began), milliseconds}}, err
}

func millisecondsSince(t time.Time) float64 { return time.Since(t).Seconds() * 1000 }
