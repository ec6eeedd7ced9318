package check

import (
	"context"
	"os/exec"
	"time"

	"muster/internal/consul/catalog"
)

// runScript passes on exit status 0 and warns on 1.
func (d *Definition) runScript(ctx context.Context, outputSize int) Result {
	output := &prefixWriter{limit: outputSize}
	command := exec.CommandContext(ctx, d.Args[0], d.Args[1:]...)
	command.Stdout = output
	command.Stderr = output
	command.WaitDelay = time.Second // for a child that the script left holding the pipe
	killTreeOnCancel(command)
	err := command.Run()
	switch code := command.ProcessState.ExitCode(); {
	case code == 0:
		return Result{catalog.Passing, string(output.text)}
	case ctx.Err() != nil:
		return Failure("Timed out running the check\n\n%s", output.text)
	case code == 1:
		return Result{catalog.Warning, string(output.text)}
	case len(output.text) == 0:
		return Failure("%v", err)
	}
	return Failure("%s", output.text)
}

// A prefixWriter keeps the start of what is written to it.
type prefixWriter struct {
	limit int
	text  []byte
}

func (h *prefixWriter) Write(p []byte) (int, error) {
	h.text = append(h.text, p[:min(len(p), h.limit-len(h.text))]...)
	return len(p), nil
}
