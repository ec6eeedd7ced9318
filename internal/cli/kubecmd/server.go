package kubecmd

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"muster/internal/cli/command"
	"muster/internal/lib/wait"
)

const watchInterval = 2 * time.Second

func serverCommand(agent func(args []string, stdout, stderr io.Writer) int) *command.Command {
	return &command.Command{
		Name:     "server",
		Args:     "[AGENT-OPTION...]",
		Summary:  "Run an agent whose secrets are mounted files",
		Examples: []string{"-gossip-key-file=/etc/muster/gossip/key -watch=/etc/muster/tls/tls.crt -- -config-dir=/etc/muster/config"},
		Setup: func(f *command.Flags) command.Action {
			keyFile := f.String("gossip-key-file", "", "A `file` that holds the gossip key")
			watched := f.List("watch", "Reload the agent when this `file` changes")
			return func(c *command.Call) error {
				args := c.Args
				if *keyFile != "" {
					text, err := c.Document("@" + *keyFile)
					if err != nil {
						return err
					}
					key := strings.TrimSpace(text)
					if key == "" {
						return fmt.Errorf("%s holds no gossip key", *keyFile)
					}
					// The agent runs in this process, so no process list shows the key.
					args = append([]string{"-encrypt=" + key}, args...)
				}
				ctx, cancel := context.WithCancel(context.Background())
				var watcher sync.WaitGroup
				seen := contents(*watched)
				watcher.Go(func() { reloadOnChange(ctx, *watched, seen) })
				code := agent(args, c.Stdout, c.Stderr)
				cancel()
				watcher.Wait()
				if code != 0 {
					return &command.Failure{Code: code, Message: "The agent has stopped."}
				}
				return nil
			}
		},
	}
}

func reloadOnChange(ctx context.Context, paths []string, seen [][]byte) {
	self, _ := os.FindProcess(os.Getpid())
	for wait.Sleep(ctx, watchInterval) {
		if now := contents(paths); !slices.EqualFunc(now, seen, bytes.Equal) {
			seen = now
			_ = self.Signal(syscall.SIGHUP)
		}
	}
}

func contents(paths []string) (all [][]byte) {
	for _, path := range paths {
		content, _ := os.ReadFile(path) // the agent reports a file that it cannot read
		all = append(all, content)
	}
	return all
}
