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
	"muster/internal/nomad/client/driver"
)

const (
	maxExecFrame   = 1 << 20
	maxCloseReason = 123 // RFC 6455, 5.5
	pingEvery      = 10 * time.Second
)

// execRoute serves the command that choose finds in a request.
func (r *Runner) execRoute(pattern, doc string, choose func(call, *task) ([]string, error)) route.Route {
	rt := r.route(pattern, doc, func(c call) (any, error) {
		s := &execSession{call: c}
		var err error
		if s.task, err = c.task(c.Query.Get("task")); err != nil {
			return nil, err
		}
		if err = s.permitted(); err != nil {
			return nil, err
		}
		if r.config.DisableRemoteExec {
			return nil, wire.Errorf(http.StatusForbidden, "Permission denied\nbecause: the node has client.disable_remote_exec set")
		}
		if s.args, err = choose(c, s.task); err != nil {
			return nil, err
		}
		if s.tty, err = c.Bool("tty"); err != nil {
			return nil, err
		}
		if !c.a.holds(s.task.running) {
			return nil, errNotRunning(s.task)
		}
		return route.Stream(s.serve), nil
	}, acl.AllocExec)
	rt.MayCheck = []acl.Permission{acl.AllocNodeExec}
	return rt
}

func execCommand(c call, _ *task) (args []string, _ error) {
	if json.Unmarshal([]byte(c.Query.Get("command")), &args) != nil || len(args) == 0 {
		return nil, wire.BadRequest(`command must be a JSON list, such as ["/bin/sh"]`)
	}
	return args, nil
}

func execAction(c call, t *task) ([]string, error) {
	if c.a.jobID != c.PathValue("job") {
		return nil, wire.BadRequest("the allocation does not belong to job %.128q", c.PathValue("job"))
	}
	actions := t.current().Actions
	i := slices.IndexFunc(actions, func(a *api.Action) bool { return a.Name == c.Query.Get("action") })
	if i < 0 {
		return nil, wire.NotFound("action %.128q not found in task %q", c.Query.Get("action"), t.name)
	}
	return t.expand(actions[i].Command, actions[i].Args), nil
}

// An execSession is one command, and the websocket that carries its input and output.
type execSession struct {
	call
	task *task
	args []string
	tty  bool

	conn     *websocket.Conn
	ctx      context.Context
	end      context.CancelCauseFunc
	checking sync.Mutex // a route.Request is for one goroutine at a time
}

// permitted asks for more if the command could reach the whole node.
func (s *execSession) permitted() error {
	if d := s.a.r.drivers[s.task.driver]; d != nil && d.Isolated() {
		return nil
	}
	return s.Require(acl.AllocNodeExec.OnStored(s.a.namespace))
}

// authorised ends the session if the caller has lost its rights.
func (s *execSession) authorised() bool {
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
	s.a.r.logger.Info("running a command in a task", "alloc", s.a.id, "task", s.task.name, "command", s.args[0], "accessor", s.Caller.Accessor)
	s.conn.SetReadLimit(maxExecFrame)
	s.ctx, s.end = context.WithCancelCause(s.Context())
	stdin, typed := io.Pipe()
	command := driver.Command{Args: s.args, Stdin: stdin, Stdout: frames{s, false}, Stderr: frames{s, true}}
	sizes := make(chan api.TerminalSize, 1)
	if s.tty {
		command.Terminal = sizes
	}
	var work sync.WaitGroup
	work.Go(func() { s.receive(typed, sizes) })
	work.Go(s.patrol)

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
		if err := wsjson.Read(context.WithoutCancel(s.ctx), s.conn, &in); err != nil || !s.authorised() {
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
			if _, _ = stdin.Write(in.Stdin.Data); in.Stdin.Close { // a command need not read its input
				_ = stdin.Close()
			}
		}
	}
}

// patrol ends a silent session whose token has been revoked, or whose reader
// has gone while receive waits for the command to take its input.
func (s *execSession) patrol() {
	for pinged := time.Now(); sleep(s.ctx, heartbeatEvery) && s.authorised(); {
		if time.Since(pinged) > pingEvery {
			pinged = time.Now()
			s.send(api.ExecStreamingOutput{})
		}
	}
}

func (s *execSession) send(out api.ExecStreamingOutput) {
	if !s.authorised() {
		return
	}
	if err := wsjson.Write(s.ctx, s.conn, out); err != nil {
		s.end(err)
	}
}

// frames is one of the command's outputs.
type frames struct {
	s      *execSession
	stderr bool
}

func (f frames) Write(p []byte) (int, error) {
	if data := (&api.ExecStreamingIOOperation{Data: p}); f.stderr {
		f.s.send(api.ExecStreamingOutput{Stderr: data})
	} else {
		f.s.send(api.ExecStreamingOutput{Stdout: data})
	}
	return len(p), f.s.ctx.Err()
}
