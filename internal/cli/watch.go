package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/hashicorp/consul/api/watch"
	"github.com/hashicorp/go-hclog"

	"muster/internal/cli/command"
)

var watchCommand = &command.Command{
	Name:    "watch",
	Args:    "[COMMAND...]",
	Summary: "Run a command whenever something changes",
	Help: `COMMAND gets the new state as JSON on standard input, and its index in
CONSUL_INDEX. The watch ends if COMMAND fails; once the agent has answered,
a failed query is retried.
Without COMMAND, the current state is printed once.`,
	Examples: []string{"-type=key -key=app/port ./restart.sh", "-type=service -service=web -passingonly=true", "-type=event -name=deploy ./deploy.sh"},
	Reach:    command.Cluster,
	Setup: func(f *command.Flags) command.Action {
		texts := map[string]*string{
			"type":    f.String("type", "", "What to watch: key, keyprefix, services, nodes, service, checks or event"),
			"key":     f.String("key", "", "The key, for the type key"),
			"prefix":  f.String("prefix", "", "The prefix, for the type keyprefix"),
			"service": f.String("service", "", "The service's `name`, for the types service and checks"),
			"state":   f.String("state", "", "Only checks in this state, for the type checks"),
			"name":    f.String("name", "", "Only events with this name, for the type event"),
			"filter":  f.String("filter", "", "Only results that match this `expression`"),
		}
		tags := f.List("tag", "Only instances with this `tag`, for the type service")
		passingOnly := f.String("passingonly", "", "Only healthy instances, for the type service: `true|false`")
		shell := f.Shell()
		return func(c *command.Call) error {
			params := map[string]any{} // watch.Parse refuses those that do not suit the type
			for name, text := range texts {
				if *text != "" {
					params[name] = *text
				}
			}
			if *tags != nil {
				params["tag"] = *tags
			}
			if c.Stale {
				params["stale"] = true
			}
			if *passingOnly != "" {
				only, err := strconv.ParseBool(*passingOnly)
				if err != nil {
					return fmt.Errorf("-passingonly: want true or false, not %q", *passingOnly)
				}
				params["passingonly"] = only
			}
			plan, err := watch.Parse(params)
			if err != nil {
				return err
			}
			if plan.Type != "key" {
				c.Listing()
			}
			return runWatch(c, plan, *shell)
		}
	},
}

func runWatch(c *command.Call, plan *watch.Plan, shell bool) error {
	ctx, stop := command.UntilInterrupted()
	defer stop()
	context.AfterFunc(ctx, plan.Stop)

	var failure error
	answered := false
	query := plan.Watcher
	plan.Watcher = func(p *watch.Plan) (watch.BlockingParamVal, any, error) {
		index, state, err := query(p)
		switch {
		case err == nil || plan.IsStopped():
			answered = true
		case answered:
			c.Report(queryFailed(err))
		default: // a wrong address or token is more likely than an outage
			failure = queryFailed(err)
			plan.Stop()
		}
		return index, state, err
	}
	plan.HybridHandler = func(index watch.BlockingParamVal, state any) {
		if len(c.Args) == 0 {
			failure = c.JSON(state)
			plan.Stop()
		} else if err := runHandler(ctx, c, shell, index, state); err != nil && ctx.Err() == nil {
			failure = command.Failf("Error executing handler: %v", err)
			plan.Stop()
		}
	}
	if err := plan.RunWithClientAndHclog(c.API, hclog.NewNullLogger()); err != nil {
		return err
	}
	return failure
}

func runHandler(ctx context.Context, c *command.Call, shell bool, index watch.BlockingParamVal, state any) error {
	input, err := json.Marshal(state)
	if err != nil {
		return err
	}
	child := c.Child(c.Args, shell, fmt.Sprintf("CONSUL_INDEX=%v", index))
	child.Stdin = bytes.NewReader(append(input, '\n'))
	return command.RunChild(ctx, child)
}
