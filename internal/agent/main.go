package agent

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"muster/internal/config"
	"muster/internal/lib/version"
)

// Main is the agent command. It returns the exit code.
func Main(program config.Program, args []string, stdout, stderr io.Writer) int {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	a, err := Start(program, args, stdout)
	if errors.Is(err, flag.ErrHelp) {
		program.Usage(stdout)
		return 0
	}
	if err == nil {
		c := a.config.Load()
		if c.Server {
			a.background(tuneHeap)
		} else {
			a.background(tuneClientHeap)
		}
		a.background(a.releaseStartupMemory)
		scope := "datacenter"
		if c.NomadOnly {
			scope = "region"
		}
		a.logger.Info("Muster is running", "version", version.Muster, "node", c.NodeName, scope, c.Datacenter,
			"acl", c.ACL.Enabled, "default_policy", c.ACL.DefaultPolicy, "scheduler", c.Scheduler != nil)
		err = errors.Join(a.handleSignals(signals), a.Close())
	}
	if err != nil {
		fmt.Fprintln(stderr, "Error:", err)
		return 1
	}
	return 0
}

// handleSignals acts on signals until the agent must stop.
func (a *Agent) handleSignals(signals <-chan os.Signal) error {
	for {
		var received os.Signal
		select {
		case <-a.Done():
			return nil
		case received = <-signals:
		}
		c := a.config.Load()
		switch {
		case received == syscall.SIGPIPE: // whoever read the log has gone
		case received == syscall.SIGHUP:
			_, _ = a.Reload() // it logs its own failure
		case received == os.Interrupt && !c.SkipLeaveOnInterrupt, received == syscall.SIGTERM && a.leavesOnTerminate(c):
			return a.leaveOnSignal(signals)
		default:
			a.logger.Info("stopping without leaving the cluster", "signal", received)
			return nil
		}
	}
}

// leaveOnSignal is Leave. A further signal to stop ends its wait for the node's drain.
func (a *Agent) leaveOnSignal(signals <-chan os.Signal) error {
	left := make(chan error)
	go func() { left <- a.Leave() }()
	for {
		select {
		case err := <-left:
			return err
		case received := <-signals:
			if received == os.Interrupt || received == syscall.SIGTERM {
				a.abandonDrain(errors.New("the agent got a second signal"))
			}
		}
	}
}
