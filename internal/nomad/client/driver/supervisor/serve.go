//go:build linux

package supervisor

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// firstAgentTime is how long a new supervisor waits for the agent that started it.
const firstAgentTime = 10 * time.Second

// A server is the supervisor process. Only the goroutine of loop touches it, so
// a child is never signalled after it has been reaped.
type server struct {
	boot    string
	runs    map[string]*child
	leaders map[int]*child // by the PID of the run's first process, until that is reaped
	inits   map[int]*child // the same, for the init processes of sandboxes
	live    int            // runs that are not over
	events  chan func()    // from other goroutines, for loop to run

	listener *listener
	retired  []*retiredSupervisor

	agent    net.Conn // nil if there is none
	out      *gob.Encoder
	requests chan request // closed when the agent has gone
}

// serve runs the supervisor in its directory. It closes its standard error to
// tell the agent that it listens.
func serve() error {
	// A child gets its parent-death signal when the thread that forked it ends.
	runtime.LockOSThread()
	// Caught, not ignored: tasks would inherit that.
	signal.Notify(make(chan os.Signal, 1), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE)
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("adopt orphans: %w", err)
	}
	if _, err := os.Stat(runsDir); err != nil {
		return errors.New("only an agent may start " + command)
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	_ = os.WriteFile("/proc/self/comm", []byte("muster"), 0) // or ps would show "exe"
	s := &server{boot: string(boot), runs: map[string]*child{}, leaders: map[int]*child{}, inits: map[int]*child{}, events: make(chan func())}
	if s.listener, err = listen(os.Getenv(replaceVariable) != ""); err != nil {
		return err
	}
	s.inherit()
	if err := unix.Dup3(0, 2, 0); err != nil {
		return err
	}
	s.loop()
	return nil
}

func (s *server) loop() {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	retiredGreetings := time.After(greetingTime)
	firstAgent := time.After(firstAgentTime)
	var killTied <-chan time.Time
	for firstAgent != nil || s.requests != nil || s.live > 0 || len(s.retired) > 0 {
		next := s.listener.accepted
		if s.agent != nil || retiredGreetings != nil && s.awaitsGreeting() { // one agent at a time, and after the retired supervisors
			next = nil
		}
		select {
		case conn := <-next:
			firstAgent = nil
			killTied = nil
			retiredGreetings = nil
			s.retireIfReplaced()
			s.greet(conn)
		case <-retiredGreetings:
			retiredGreetings = nil
		case <-firstAgent:
			firstAgent = nil
		case r, ok := <-s.requests:
			if ok {
				s.answer(r)
				break
			}
			s.requests = nil
			s.retireIfReplaced()
			signalled := s.signalTied(0)
			if signalled {
				killTied = time.After(tiedKillTimeout)
			}
		case <-killTied:
			s.signalTied(unix.SIGKILL)
		case <-exits:
			s.reap()
		case apply := <-s.events:
			apply()
		}
		// An agent that leaves waits for the connection to close, which it does
		// once the tasks that are tied to it have ended.
		if s.agent != nil && s.requests == nil && (s.live > 0 || len(s.retired) > 0) && !s.anyTied() {
			_ = s.agent.Close()
			s.agent = nil
		}
	}
}

func (s *server) greet(conn net.Conn) {
	s.agent = conn
	s.out = gob.NewEncoder(conn)
	s.requests = make(chan request)
	hello := greeting{Protocol: protocol, PID: os.Getpid()}
	hello.Program, _ = fileIDOf(self) // without it, the agent replaces this supervisor
	for _, c := range s.runs {
		hello.Runs = append(hello.Runs, c.Run)
	}
	_ = s.out.Encode(hello) // the reader notices a broken connection
	go func(requests chan<- request) {
		defer close(requests)
		for in := gob.NewDecoder(conn); ; {
			var r request
			if in.Decode(&r) != nil {
				return
			}
			requests <- r
		}
	}(s.requests)
}

func (s *server) send(n response) {
	if s.agent != nil {
		_ = s.out.Encode(n)
	}
}

func (s *server) answer(r request) {
	reply := response{Serial: r.Serial}
	var err error
	switch c := s.runs[r.ID]; {
	case r.Start != nil:
		reply.Run, err = s.start(r.Start)
	case c == nil:
	case r.Forget && c.over():
		delete(s.runs, r.ID)
		err = os.Remove(c.file())
	case !r.Forget:
		err = s.signal(c, r.Signal)
	}
	if err != nil {
		reply.Error = err.Error()
		reply.Errno, _ = errors.AsType[syscall.Errno](err)
	}
	s.send(reply)
}

// signalTied sends a signal to the tasks that are tied to the agent, and reports whether
// there are any. For 0, each task gets its own Farewell signal.
func (s *server) signalTied(instead syscall.Signal) bool {
	for _, c := range s.runs {
		if c.tiedSignal != 0 {
			_ = s.signal(c, cmp.Or(instead, c.tiedSignal))
		}
	}
	return s.anyTied()
}

func (s *server) anyTied() bool {
	for _, c := range s.runs {
		if c.tiedSignal != 0 && !c.over() {
			return true
		}
	}
	return false
}
