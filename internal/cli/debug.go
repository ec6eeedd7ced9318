package cli

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"muster/internal/api/client"
	"muster/internal/api/wire"
	"muster/internal/auth/doctor"
	"muster/internal/auth/enrol"
	"muster/internal/cli/command"
	"muster/internal/lib/version"
	"muster/internal/ops/snapshot"
)

const (
	maxCapture     = 10 * time.Minute
	maxCapturedLog = 32 << 20
	debugTimeout   = 30 * time.Second // for one file
)

// A debugFile is one reply in a support bundle.
type debugFile struct{ name, path string }

// debugFiles is all that a bundle holds beside the log. No route here gives a token, a key's or variable's value,
// a job's specification, a check's definition or a task's output: any of those may hold a secret.
var debugFiles = map[wire.API][]debugFile{
	wire.Consul: {
		{"agent.json", "/v1/agent/self"}, {"host.json", "/v1/agent/host"}, {"members.json", "/v1/agent/members"}, {"metrics.json", "/v1/agent/metrics"},
		{"raft.json", "/v1/operator/raft/configuration?stale"}, {"autopilot.json", "/v1/operator/autopilot/state"}, {"cluster.json", enrol.StatusPath},
		{"doctor.json", doctor.Path}, {"backups.json", snapshot.StatusPath},
		{"goroutines.txt", "/debug/pprof/goroutine?debug=1"}, {"heap.prof", "/debug/pprof/heap"},
	},
	wire.Nomad: {
		{"agent.json", "/v1/agent/self"}, {"members.json", "/v1/agent/members"}, {"metrics.json", "/v1/metrics"},
		{"raft.json", "/v1/operator/raft/configuration?stale"}, {"doctor.json", doctor.Path}, {"backups.json", snapshot.StatusPath},
		{"nodes.json", "/v1/nodes"}, {"jobs.json", "/v1/jobs?namespace=*&per_page=10000"}, {"deployments.json", "/v1/deployments?namespace=*&per_page=1000&reverse=true"},
		{"allocations.json", "/v1/allocations?namespace=*&task_states=false&per_page=10000&reverse=true"}, {"evaluations.json", "/v1/evaluations?namespace=*&per_page=1000&reverse=true"},
		{"goroutines.txt", "/v1/agent/pprof/goroutine?debug=1"},
	},
}

func debugCommand(reach command.Reach) *command.Command {
	return &command.Command{
		Name:    "debug",
		Summary: "Write a support bundle, with no secret in it",
		Help: "It holds the agent's settings, members, metrics, the doctor's findings, profiles, the agent's log for\n" +
			"-duration, and lists of nodes, jobs and allocations. So it has names and addresses, but no token,\n" +
			"value, job file or task's output. What the token may not read is left out, and listed in index.txt.",
		Examples: []string{"", "-duration 1m -output slow-writes.tar.gz"},
		Reach:    reach,
		Setup: func(f *command.Flags) command.Action {
			output := f.String("output", "", "The `file` to write (default: muster-debug-TIME.tar.gz)")
			duration := f.Duration("duration", 5*time.Second, "How long to record the agent's log")
			return func(c *command.Call) error {
				if *duration < 0 || *duration > maxCapture {
					return fmt.Errorf("-duration must be from 0s to %s", maxCapture)
				}
				if *output == "" {
					*output = "muster-debug-" + time.Now().UTC().Format("20060102T150405Z") + ".tar.gz"
				}
				if _, err := os.Lstat(*output); err == nil {
					return command.Failf("%s already exists.", *output)
				}
				return writeBundle(c, *output, *duration)
			}
		},
	}
}

// A bundle is the archive that is being written.
type bundle struct {
	archive        *tar.Writer
	index          strings.Builder
	saved, missing int
}

func (b *bundle) add(name string, content []byte) error {
	if err := b.archive.WriteHeader(&tar.Header{Name: "muster-debug/" + name, Mode: 0o600, Size: int64(len(content)), ModTime: time.Now()}); err != nil {
		return err
	}
	_, err := b.archive.Write(content)
	return err
}

// keep adds a file or, if it could not be had, the reason to the index.
func (b *bundle) keep(agent client.Client, name string, content []byte, failure error) error {
	name = strings.ToLower(agent.API.Name()) + "/" + name
	if failure != nil {
		b.missing++
		reason, _, _ := strings.Cut(failure.Error(), "\n")
		fmt.Fprintf(&b.index, "%s: left out: %s\n", name, reason)
		return nil
	}
	b.saved++
	fmt.Fprintf(&b.index, "%s: %d bytes\n", name, len(content))
	return b.add(name, content)
}

func (b *bundle) collect(agent client.Client, withLog time.Duration) error {
	for _, file := range debugFiles[agent.API] {
		ctx, cancel := context.WithTimeout(context.Background(), debugTimeout)
		reply, err := agent.Send(ctx, client.Request{Path: file.path})
		cancel()
		if err == nil {
			err = reply.Err()
		}
		if err := b.keep(agent, file.name, reply.Body, err); err != nil {
			return err
		}
	}
	if withLog == 0 {
		return nil
	}
	log, err := captureLog(agent, withLog)
	return b.keep(agent, "agent.log", log, err)
}

// captureLog records at the info level, since the debug level has each request's path, which may hold a session's ID.
func captureLog(agent client.Client, duration time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), duration)
	defer cancel()
	path := map[wire.API]string{wire.Consul: "/v1/agent/monitor?loglevel=info", wire.Nomad: "/v1/agent/monitor?log_level=info&plain=true"}[agent.API]
	response, err := agent.Open(ctx, client.Request{Path: path})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if err := client.ResponseErr(response); err != nil {
		return nil, err
	}
	var log bytes.Buffer
	_, _ = io.Copy(&log, io.LimitReader(response.Body, maxCapturedLog)) // it ends with the timeout
	return log.Bytes(), nil
}

func writeBundle(c *command.Call, path string, duration time.Duration) error {
	agents, err := c.Endpoints()
	if err != nil {
		return err
	}
	b := &bundle{}
	fmt.Fprintf(&b.index, "Written by Muster %s at %s\n", version.Muster, time.Now().UTC().Format(time.RFC3339))
	err = command.WriteFile(path, func(file *os.File) error {
		compressed := gzip.NewWriter(file)
		b.archive = tar.NewWriter(compressed)
		for _, agent := range agents {
			before := b.saved
			if err := b.collect(agent, duration); err != nil {
				return err
			}
			if b.saved > before { // an agent has one log for both APIs
				duration = 0
			}
		}
		if b.saved == 0 {
			return errors.New("nothing could be read:\n" + b.index.String())
		}
		return errors.Join(b.add("index.txt", []byte(b.index.String())), b.archive.Close(), compressed.Close())
	})
	if err != nil {
		return err
	}
	c.Printf("Wrote %s, with %d files. Left out: %d; its index.txt says why.\n", path, b.saved, b.missing)
	return nil
}
