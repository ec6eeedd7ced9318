package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// dirVariable gives the isolated process its directory.
const dirVariable = "MUSTER_BENCH_DIR"

// isIsolated reports whether this process is the one that rerunIsolated has started.
func isIsolated() bool { return os.Getenv(dirVariable) != "" && os.Getpid() == 1 }

// rerunIsolated runs this program again with a network of its own, where the default ports are free and no
// reference program reaches another machine. Every other process that it then sees is one that it has started.
func rerunIsolated(ctx context.Context, core int, out io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "muster-bench-")
	if err != nil {
		return err
	}
	args := []string{"--net", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", `ip link set lo up; exec "$@"`, "-", "taskset", "-c", strconv.Itoa(core), self}
	cmd := exec.CommandContext(ctx, "unshare", append(args, os.Args[1:]...)...)
	cmd.Env = append(os.Environ(), dirVariable+"="+dir)
	cmd.Stdout = out
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return err
	}
	return os.RemoveAll(dir) // its mounts have ended with the namespace
}

// start runs a program on the servers' core. makeArgs is given a new directory, in which its log is too.
func (c *comparison) start(ctx context.Context, program string, makeArgs func(dir string) ([]string, error)) (*os.Process, error) {
	if _, err := exec.LookPath(program); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(c.dir, filepath.Base(program))
	if err != nil {
		return nil, err
	}
	args, err := makeArgs(dir)
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, "taskset", append([]string{"-c", strconv.Itoa(c.serverCore), program}, args...)...)
	cmd.Stdout = log
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c.running.Go(func() {
		if err := cmd.Wait(); cmd.ProcessState.Exited() { // and was not killed
			c.fail(fmt.Errorf("%s has ended: %w", program, err))
		}
	})
	return cmd.Process, nil
}

// others returns the command line of each other living process in this PID namespace.
func others() map[int][]byte {
	found := map[int][]byte{}
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is valid
	for _, path := range paths {
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		if line, _ := os.ReadFile(path); pid != os.Getpid() && len(line) > 0 { // one that has ended has none
			found[pid] = line
		}
	}
	return found
}

// killOthers ends the agents, and the tasks that would outlive them.
func (c *comparison) killOthers() error {
	defer c.running.Wait() // a process loses its command line before it closes its ports
	return until(context.Background(), "the agents to end", func() error {
		left := others()
		for pid := range left {
			if p, err := os.FindProcess(pid); err == nil {
				_ = p.Kill() // it may have ended by itself
			}
		}
		if len(left) > 0 {
			return errors.New("some still run")
		}
		return nil
	})
}

// proportionalMemory returns the MiB of a process, with each shared page divided among those that have it.
func proportionalMemory(pid int) (float64, error) {
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	if err != nil {
		return 0, err
	}
	var kibibytes float64
	_, rest, _ := bytes.Cut(rollup, []byte("\nPss:"))
	_, err = fmt.Fscan(bytes.NewReader(rest), &kibibytes)
	return kibibytes / 1024, err
}

// until repeats a step until it succeeds.
func until(ctx context.Context, what string, step func() error) error {
	const limit = 5 * time.Minute
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		err := step()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || time.Since(began) > limit {
			return fmt.Errorf("wait for %s: %w", what, err)
		}
	}
}
