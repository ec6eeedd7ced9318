package watch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"time"

	"muster/internal/consul/check"
	"muster/internal/lib/wait"
)

const (
	httpTimeout = 10 * time.Second
	maxOutput   = 4 << 10     // of a program that fails, for the log
	outputWait  = time.Second // for that output, while another process holds the pipe
)

// handle gives a result, as JSON, and its index to the watch's handler.
func (d Definition) handle(ctx context.Context, index string, result []byte) error {
	if d.HandlerType == "http" {
		return d.HTTP.send(ctx, index, result)
	}
	return d.runProgram(ctx, index, result)
}

// runProgram reads the program's output until nothing holds the pipe, or ctx ends. A process that the program
// leaves running, such as a restarted server, shares that pipe and would get SIGPIPE if it were closed sooner.
func (d Definition) runProgram(ctx context.Context, index string, result []byte) error {
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	command, output := check.Command(ctx, d.commandLine(), maxOutput)
	command.Env = append(os.Environ(), "CONSUL_INDEX="+index)
	command.Stdin = bytes.NewReader(result)
	command.Stdout = writer
	command.Stderr = writer
	reading, endReading := context.WithCancel(ctx)
	context.AfterFunc(reading, func() { _ = reader.Close() })
	go func() {
		defer endReading()
		_, _ = io.Copy(output, reader)
	}()
	err = command.Run()
	_ = writer.Close()
	if command.ProcessState.ExitCode() == 0 {
		return nil
	}
	wait.Sleep(reading, outputWait)
	return fmt.Errorf("%w: %s", err, output)
}

func (d Definition) commandLine() []string {
	switch {
	case d.Handler == "":
		return d.Args
	case runtime.GOOS == "windows":
		return []string{"cmd", "/C", d.Handler}
	}
	return []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", d.Handler}
}

// send follows no redirect, since the result and the headers would go along.
func (h HTTPHandler) send(ctx context.Context, index string, result []byte) error {
	request, err := http.NewRequestWithContext(ctx, cmp.Or(h.Method, http.MethodPost), h.Path.Reveal(), bytes.NewReader(result))
	if err != nil {
		return errors.New("the URL or method is not valid")
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "X-Consul-Index": {index}}
	for name, values := range h.Header {
		request.Header.Del(name)
		for _, value := range values {
			request.Header.Add(name, value.Reveal())
		}
	}
	request.Host = request.Header.Get("Host")
	client := http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{InsecureSkipVerify: h.TLSSkipVerify}, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       cmp.Or(h.Timeout, httpTimeout),
	}
	reply, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // the wrapper quotes the whole URL
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %s", request.URL.Host, reply.Status)
	}
	return nil
}
