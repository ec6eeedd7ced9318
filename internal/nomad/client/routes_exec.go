package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/listener"
	"muster/internal/lib/wait"
	"muster/internal/nomad/client/driver"
)

const (
	maxExecFrame   = 1 << 20
	maxCloseReason = 123 // RFC 6455, 5.5
	pingEvery      = 10 * time.Second
)

// execRoute serves the command that choose finds in a request.
func (c *Client) execRoute(pattern, doc string, choose func(allocRequest, *taskRunner) ([]string, error)) route.Route {
	rt := c.allocRoute(pattern, doc, func(r allocRequest) (any, error) {
		s := &execSession{allocRequest: r}
		var err error
		if s.task, err = r.task(r.Query.Get("task")); err != nil {
			return nil, err
		}
		if err = s.permitted(); err != nil {
			return nil, err
		}
		if c.config.DisableRemoteExec {
			return nil, wire.Errorf(http.StatusForbidden, "Permission denied\nbecause: the node has client.disable_remote_exec set")
		}
		if s.args, err = choose(r, s.task); err != nil {
			return nil, err
		}
		if s.tty, err = r.Bool("tty"); err != nil {
			return nil, err
		}
		if !r.alloc.holds(s.task.running) {
			return nil, errNotRunning(s.task)
		}
		// A browser is not told why a handshake failed, so the console asks again with a plain GET.
		if !listener.IsWebsocket(r.Request.Request) {
			return nil, wire.Errorf(http.StatusUpgradeRequired, "the command may be run, but only over a websocket")
		}
		return route.Stream(s.serve), nil
	}, acl.AllocExec)
	rt.MayCheck = []acl.Permission{acl.AllocNodeExec}
	return rt
}

func execCommand(r allocRequest, _ *taskRunner) (args []string, _ error) {
	if json.Unmarshal([]byte(r.Query.Get("command")), &args) != nil || len(args) == 0 {
		return nil, wire.BadRequest(`command must be a JSON list, such as ["/bin/sh"]`)
	}
	return args, nil
}

func execAction(r allocRequest, t *taskRunner) ([]string, error) {
	if r.alloc.jobID != r.PathValue("job") {
		return nil, wire.BadRequest("the allocation does not belong to job %.128q", r.PathValue("job"))
	}
	actions := t.currentSpec().Actions
	i := slices.IndexFunc(actions, func(a *api.Action) bool { return a.Name == r.Query.Get("action") })
	if i < 0 {
		return nil, wire.NotFound("action %.128q not found in task %q", r.Query.Get("action"), t.name)
	}
	return t.expand(actions[i].Command, actions[i].Args), nil
}

// An execSession is one command, and the websocket that carries its input and output.
type execSession struct {
	allocRequest
	task *taskRunner
	args []string
	tty  bool

	conn     *websocket.Conn
	ctx      context.Context
	end      context.CancelCauseFunc
	checking sync.Mutex // a route.Request is for one goroutine at a time
}

// permitted requires alloc-node-exec as well if the command could reach the whole node.
func (s *execSession) permitted() error {
	if d := s.alloc.client.drivers[s.task.driver]; d != nil && d.Isolated() {
		return nil
	}
	return s.Require(acl.AllocNodeExec.OnStored(s.alloc.namespace))
}

// stillAuthorized ends the session if the caller has lost its rights.
func (s *execSession) stillAuthorized() bool {
	s.checking.Lock()
	defer s.checking.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	if s.recheck() != nil || s.permitted() != nil {
		s.end(errors.New("Permission denied: the token no longer allows this session")) //nolint:staticcheck // Nomad's first words
	}
	return s.ctx.Err() == nil
}

func (s *execSession) serve(w http.ResponseWriter) (err error) {
	if s.conn, err = websocket.Accept(w, s.Request.Request, nil); err != nil {
		return nil //nolint:nilerr // Accept has answered
	}
	s.alloc.client.logger.Info("running a command in a task", "alloc", s.alloc.id, "task", s.task.name, "command", s.args[0], "accessor", s.Caller.Accessor)
	s.conn.SetReadLimit(maxExecFrame)
	s.ctx, s.end = context.WithCancelCause(s.Context())
	stdin, stdinWriter := io.Pipe()
	command := driver.Command{Args: s.args, Stdin: stdin, Stdout: execOutput{s, false}, Stderr: execOutput{s, true}}
	sizes := make(chan api.TerminalSize, 1)
	if s.tty {
		command.Terminal = sizes
	}
	var work sync.WaitGroup
	work.Go(func() { s.receive(stdinWriter, sizes) })
	work.Go(s.keepAlive)

	code, err := s.task.exec(s.ctx, command)
	_ = stdin.Close()
	if errors.Is(err, context.Canceled) {
		err = errors.New("the task or the agent has stopped")
	}
	if cause := context.Cause(s.ctx); cause != nil {
		err = cause
	}
	if err == nil {
		s.send(api.ExecStreamingOutput{Exited: true, Result: &api.ExecStreamingExitResult{ExitCode: code}})
		_ = s.conn.Close(websocket.StatusNormalClosure, "")
	} else {
		_ = s.conn.Close(websocket.StatusInternalError, strings.ToValidUTF8(err.Error()[:min(len(err.Error()), maxCloseReason)], ""))
	}
	s.end(nil)
	work.Wait()
	return nil
}

func (s *execSession) receive(stdin *io.PipeWriter, sizes chan api.TerminalSize) {
	defer stdin.Close()
	for {
		var in api.ExecStreamingInput
		// Not s.ctx, whose end would drop the connection before serve has said why.
		if err := wsjson.Read(context.WithoutCancel(s.ctx), s.conn, &in); err != nil || !s.stillAuthorized() {
			s.end(err)
			return
		}
		if in.TTYSize != nil {
			select {
			case <-sizes: // only the latest counts
			default:
			}
			sizes <- *in.TTYSize
		}
		if in.Stdin != nil {
			_, _ = stdin.Write(in.Stdin.Data) // a command need not read its input
			if in.Stdin.Close {
				_ = stdin.Close()
			}
		}
	}
}

// keepAlive ends a silent session whose token has been revoked, or whose reader
// has gone while receive waits for the command to take its input.
func (s *execSession) keepAlive() {
	for pinged := time.Now(); wait.Sleep(s.ctx, heartbeatEvery) && s.stillAuthorized(); {
		if time.Since(pinged) > pingEvery {
			pinged = time.Now()
			s.send(api.ExecStreamingOutput{})
		}
	}
}

func (s *execSession) send(out api.ExecStreamingOutput) {
	if !s.stillAuthorized() {
		return
	}
	if err := wsjson.Write(s.ctx, s.conn, out); err != nil {
		s.end(err)
	}
}

// An execOutput sends one of the command's outputs as frames.
type execOutput struct {
	s      *execSession
	stderr bool
}

func (f execOutput) Write(p []byte) (int, error) {
	data := &api.ExecStreamingIOOperation{Data: p}
	if f.stderr {
		f.s.send(api.ExecStreamingOutput{Stderr: data})
	} else {
		f.s.send(api.ExecStreamingOutput{Stdout: data})
	}
	return len(p), f.s.ctx.Err()
}
