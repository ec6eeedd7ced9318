package command

import (
	"context"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// KillGrace is how long a child has to end once it is asked to.
const KillGrace = 5 * time.Second

// UntilInterrupted returns a context that ends on SIGINT or SIGTERM.
func UntilInterrupted() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
}

// Shell declares -shell, for Child.
func (f *Flags) Shell() *bool {
	return f.Bool("shell", true, "Run the command through a shell; with -shell=false it is run directly")
}

// Child prepares the program that lock or watch runs, with one more environment variable.
func (t Terminal) Child(argv []string, shell bool, variable string) *exec.Cmd {
	child := exec.Command(argv[0], argv[1:]...)
	if shell {
		child = shellCommand(argv)
	}
	child.Env = append(os.Environ(), variable)
	child.Stdout = t.Stdout
	child.Stderr = t.Stderr
	return child
}

// RunChild runs child to its end, passing signals on to it. When ctx ends it
// asks the child to stop, and kills it if it has not after KillGrace.
func RunChild(ctx context.Context, child *exec.Cmd) error {
	signals := make(chan os.Signal, 4)
	for _, passed := range passedSignals {
		signal.Notify(signals, passed)
	}
	defer signal.Stop(signals)
	isolate(child)
	if err := child.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- child.Wait() }()
	for {
		select {
		case err := <-ended:
			return err
		case received := <-signals:
			signalChild(child, received.(syscall.Signal))
		case <-ctx.Done():
			return stopChild(child, ended)
		}
	}
}

// stopChild also waits for what the child started: a shell dies at once, while
// the program that it ran may still be working.
func stopChild(child *exec.Cmd, ended <-chan error) error {
	signalChild(child, syscall.SIGTERM)
	deadline := time.Now().Add(KillGrace)
	for signalChild(child, 0) { // Signal 0 only tests whether a process is left.
		if time.Now().After(deadline) {
			signalChild(child, syscall.SIGKILL)
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	return <-ended
}
