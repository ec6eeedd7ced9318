package check

import (
	"context"
	"os/exec"
	"sync"
	"time"

	"muster/internal/consul/catalog"
)

// Command returns a command whose processes are all killed when ctx ends, and what will hold the start of its output.
func Command(ctx context.Context, args []string, outputSize int) (*exec.Cmd, *Output) {
	output := &Output{limit: outputSize}
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Stdout = output
	command.Stderr = output
	command.WaitDelay = time.Second // for a child that the script left holding the pipe
	killTreeOnCancel(command)
	return command, output
}

func (d *Definition) runScript(ctx context.Context, outputSize int) Result {
	command, output := Command(ctx, d.Args, outputSize)
	err := command.Run()
	code := command.ProcessState.ExitCode()
	if code != 0 && ctx.Err() != nil {
		return timedOut(output.String())
	}
	return exited(code, output.String(), err)
}

func timedOut(output string) Result { return Failure("Timed out running the check\n\n%s", output) }

// exited passes on exit status 0 and warns on 1. cause is shown for a program that failed and printed nothing.
func exited(code int, output string, cause error) Result {
	switch {
	case code == 0:
		return Result{catalog.Passing, output}
	case code == 1:
		return Result{catalog.Warning, output}
	case output == "":
		return Failure("%v", cause)
	}
	return Failure("%s", output)
}

// An Output keeps the start of what is written to it. It may be read meanwhile.
type Output struct {
	limit int

	mu   sync.Mutex
	text []byte
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.text)
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text = append(o.text, p[:min(len(p), o.limit-len(o.text))]...)
	return len(p), nil
}
