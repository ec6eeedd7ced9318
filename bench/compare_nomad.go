package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

const (
	jobCount    = 10
	tasksPerJob = 10
)

// nomadSettings keeps the agent from looking for a cloud, Consul, Vault or a container engine.
const nomadSettings = `
	data_dir = %q, bind_addr = "127.0.0.1", disable_update_check = true
	advertise { http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }
	server { enabled = true, bootstrap_expect = 1 }
	client {
		enabled = true, network_interface = "lo", cpu_total_compute = 4000, gc_max_allocs = 500
		options { "driver.allowlist" = "raw_exec", "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault" }
	}
	consul { auto_advertise = false, server_auto_join = false, client_auto_join = false }
	plugin "raw_exec" { config { enabled = true } }`

const sleepingJob = `{"Job": {"ID": "job-%d", "TaskGroups": [{"Name": "sleep", "Count": %d, "EphemeralDisk": {"SizeMB": 10}, "Tasks": [{
	"Name": "sleep", "Driver": "raw_exec", "Config": {"command": "/bin/sleep", "args": ["600"]},
	"Resources": {"CPU": 1, "MemoryMB": 10}, "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1}}]}]}}`

func isTask(commandLine []byte) bool { return bytes.HasPrefix(commandLine, []byte("/bin/sleep\x00")) }

func (c *comparison) jobs(ctx context.Context, p programs) ([]figure, error) {
	_, err := c.start(ctx, p.nomad, func(dir string) ([]string, error) {
		file := filepath.Join(dir, "agent.hcl")
		return []string{"agent", "-config", file}, os.WriteFile(file, fmt.Appendf(nil, nomadSettings, filepath.Join(dir, "data")), 0o600)
	})
	if err != nil {
		return nil, err
	}
	api := (&server{host: "127.0.0.1:4646"}).conn(ctx)
	await := func(path, text string, want int) error {
		return until(ctx, path, func() error {
			reply, err := api.do(http.MethodGet, path, nil)
			if n := bytes.Count(reply, []byte(text)); err == nil && n != want {
				time.Sleep(40 * time.Millisecond) // or these requests would slow the agent
				return fmt.Errorf("%d have %s, want %d", n, text, want)
			}
			return err
		})
	}
	if err := await("/v1/nodes", `"Status":"ready"`, 1); err != nil {
		return nil, err
	}
	began := time.Now()
	for i := range jobCount {
		if _, err := api.do(http.MethodPut, "/v1/jobs", fmt.Appendf(nil, sleepingJob, i, tasksPerJob)); err != nil {
			return nil, err
		}
	}
	if err := await("/v1/allocations?task_states=false", `"ClientStatus":"running"`, jobCount*tasksPerJob); err != nil {
		return nil, err
	}
	took := millisecondsSince(began)
	memory, err := memoryBesideTasks()
	return []figure{{"Starting 100 `raw_exec` tasks", took, milliseconds}, {"Memory of its own for those tasks", memory, mebibytes}}, err
}

// memoryBesideTasks also checks that every task really runs.
func memoryBesideTasks() (total float64, _ error) {
	tasks := 0
	for pid, commandLine := range others() {
		if isTask(commandLine) {
			tasks++
			continue
		}
		memory, _ := proportionalMemory(pid) // a helper may have ended since
		total += memory
	}
	if tasks != jobCount*tasksPerJob {
		return 0, fmt.Errorf("%d tasks run, but %d are reported as running", tasks, jobCount*tasksPerJob)
	}
	return total, nil
}
