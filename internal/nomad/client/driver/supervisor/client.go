//go:build linux

package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
)

// ErrUnreachable wraps a failure to talk to the supervisor, after which a request may or may not have had its effect.
var ErrUnreachable = errors.New("the task supervisor did not answer")

// A Client is the agent's connection to the supervisor. It starts a supervisor when one is needed,
// and a new one if the supervisor dies or is of another build.
type Client struct {
	dir     string
	logger  hclog.Logger
	ended   chan struct{} // closed by Close
	work    sync.WaitGroup
	closing sync.Once // the drivers share a client

	sending sync.Mutex // held to connect and to write; taken before mu

	mu        sync.Mutex
	conn      *connection
	serial    uint64
	waiting   map[uint64]chan response
	processes map[string]*Process
	tree      *processTree // the latest, or nil
}

// Open returns the client of the supervisor whose directory is dir. The client knows the runs of earlier agents.
func Open(dir string, logger hclog.Logger) (*Client, error) {
	c := &Client{dir: dir, logger: logger, ended: make(chan struct{}), waiting: map[uint64]chan response{}, processes: map[string]*Process{}}
	if runs, _ := os.ReadDir(filepath.Join(dir, runsDir)); len(runs) == 0 {
		return c, nil
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	if _, err := c.connect(); err != nil {
		return c, err
	}
	if _, err := c.connectToOwnBuild(); err != nil {
		logger.Warn("running tasks stay under control, but none can start until the task supervisor has been replaced", "error", err)
	}
	return c, nil
}

// connectToOwnBuild replaces a supervisor of another build, which might ignore a part of a Spec.
// If that fails, the connection to the old one stays. It needs c.sending.
func (c *Client) connectToOwnBuild() (*connection, error) {
	old, err := c.connect()
	if err != nil || old.ownBuild {
		return old, err
	}
	if err := spawn(c.dir, replaceVariable+"=1"); err != nil {
		return nil, fmt.Errorf("replace the task supervisor of another build (PID %d): %w", old.PID, err)
	}
	old.replaced.Store(true)
	old.hangUp()
	<-old.closed
	conn, err := c.connect()
	if err != nil {
		return nil, err
	} else if !conn.ownBuild {
		return nil, fmt.Errorf("the task supervisor that was to replace PID %d died", old.PID)
	}
	c.logger.Info("started a new task supervisor; that of another build keeps its tasks until they end", "pid", conn.PID, "old_pid", old.PID)
	return conn, nil
}

// connect returns the connection, and makes one if there is none. It needs c.sending.
func (c *Client) connect() (*connection, error) {
	c.mu.Lock()
	conn := c.conn
	c.mu.Unlock()
	select {
	case <-c.ended:
		return nil, errors.New("the agent is stopping")
	default:
	}
	if conn != nil {
		return conn, nil
	}
	conn, err := dialOrSpawn(c.dir)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known := map[string]bool{}
	for _, run := range conn.Runs {
		known[run.ID] = true
		c.record(run)
	}
	for id := range c.processes {
		if !known[id] { // somebody removed its file
			c.record(Run{ID: id, Ended: time.Now(), Lost: true})
		}
	}
	c.conn = conn
	conn.Runs = nil
	c.work.Go(func() { c.listen(conn) })
	return conn, nil
}

// record records the latest state of a run. It needs c.mu.
func (c *Client) record(run Run) {
	p := c.processes[run.ID]
	if p == nil {
		p = &Process{client: c, ID: run.ID, PID: run.PID, Started: run.Started, Run: run, launched: make(chan struct{}), done: make(chan struct{})}
		c.processes[run.ID] = p
	}
	if !run.Launching && !p.launchReported {
		p.launchReported = true
		p.fault = run.Fault
		close(p.launched)
	}
	if run.over() && !p.outcome.over() {
		p.outcome = run
		close(p.done)
	}
}

func (c *Client) listen(conn *connection) {
	for {
		var n response
		if conn.in.Decode(&n) != nil {
			break
		}
		c.mu.Lock()
		if n.Run != nil {
			c.record(*n.Run)
		}
		if reply := c.waiting[n.Serial]; reply != nil {
			reply <- n
		}
		c.mu.Unlock()
	}
	_ = conn.Close()
	c.mu.Lock()
	c.conn = nil
	c.mu.Unlock()
	close(conn.closed)

	// Only the next supervisor can say that the tasks of this one are gone.
	for {
		c.sending.Lock()
		_, err := c.connect()
		c.sending.Unlock()
		if err == nil {
			if !conn.replaced.Load() {
				c.logger.Warn("the task supervisor died and was replaced; its tasks have ended, except containers", "pid", conn.PID)
			}
			return
		}
		select {
		case <-c.ended:
			return
		case <-time.After(time.Second):
			c.logger.Error("the task supervisor is gone", "error", err)
		}
	}
}

func (c *Client) call(r request) error {
	reply := make(chan response, 1)
	c.mu.Lock()
	c.serial++
	r.Serial = c.serial
	c.waiting[c.serial] = reply
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiting, r.Serial)
	}()

	connect := c.connect
	if r.Start != nil && c.Find(r.Start.ID) == nil {
		connect = c.connectToOwnBuild
	}
	c.sending.Lock()
	conn, err := connect()
	if err == nil {
		err = conn.out.Encode(r)
	}
	c.sending.Unlock()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	select {
	case n := <-reply:
		if n.Error != "" {
			return &remoteError{n.Error, n.Errno}
		}
		return nil
	case <-conn.closed:
		return ErrUnreachable
	}
}

// A remoteError is an error from the other process.
type remoteError struct {
	text  string
	errno syscall.Errno
}

func (r *remoteError) Error() string { return r.text }
func (r *remoteError) Unwrap() error { return r.errno }

// Start runs a task, or returns the run that has spec's ID already.
func (c *Client) Start(spec Spec) (*Process, error) {
	if err := c.call(request{Start: &spec}); err != nil {
		return nil, err
	}
	return c.Find(spec.ID), nil
}

// Find returns the run with that ID, over or not, unless it has been forgotten.
func (c *Client) Find(id string) *Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.processes[id]
}

// All returns every run that has not been forgotten.
func (c *Client) All() (all []*Process) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.processes {
		all = append(all, p)
	}
	return all
}

// Close disconnects from the supervisor, which keeps running. It returns once the tasks that are tied to this agent have ended.
func (c *Client) Close() { c.closing.Do(c.disconnect) }

func (c *Client) disconnect() {
	close(c.ended)
	c.sending.Lock()
	c.mu.Lock()
	if c.conn != nil {
		c.conn.hangUp()
	}
	c.mu.Unlock()
	c.sending.Unlock()
	c.work.Wait()
}
