package watch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	library "github.com/hashicorp/consul/api/watch"
	"github.com/hashicorp/go-hclog"

	"muster/internal/api/wire"
	"muster/internal/lib/wait"
)

// A Runner runs an agent's watches. Its methods must not be called at the same time.
type Runner struct {
	// Transport leads to the agent's own API.
	Transport http.RoundTripper
	Logger    hclog.Logger

	running []*run
}

// A run is a watch that has been started.
type run struct {
	Definition
	cancel context.CancelFunc
	work   sync.WaitGroup
}

// Set makes those valid watches the ones that run. One that runs already goes on, and its handler is not called.
func (r *Runner) Set(wanted []Definition) {
	obsolete := r.running
	r.running = nil
	for _, d := range wanted {
		if i := slices.IndexFunc(obsolete, func(w *run) bool { return reflect.DeepEqual(w.Definition, d) }); i >= 0 {
			r.running = append(r.running, obsolete[i])
			obsolete = slices.Delete(obsolete, i, i+1)
		} else {
			r.running = append(r.running, r.start(d))
		}
	}
	for _, w := range obsolete {
		w.cancel()
	}
	for _, w := range obsolete {
		w.work.Wait()
	}
}

func (r *Runner) start(d Definition) *run {
	ctx, cancel := context.WithCancel(context.Background())
	w := &run{Definition: d, cancel: cancel}
	logger := r.Logger.With("type", d.Type, "of", d.Key+d.Prefix+d.Service+d.ServiceID+d.State+d.Name)
	w.work.Go(func() {
		if err := d.follow(ctx, &transport{next: r.Transport, token: d.Token.Reveal(), logger: logger}, logger); err != nil {
			logger.Error("a watch could not start", "error", err)
		}
	})
	return w
}

// follow calls the handler with the first result and each that differs from the last, one call at a time, until ctx ends.
func (d Definition) follow(ctx context.Context, own *transport, logger hclog.Logger) error {
	plan, err := d.plan()
	if err != nil {
		return err
	}
	client, err := api.NewClient(&api.Config{Address: "http://consul", Scheme: "http", Datacenter: d.Datacenter, HttpClient: &http.Client{Transport: own}})
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, plan.Stop)
	defer stop()
	plan.Watcher = retrying(ctx, plan.Watcher, logger)
	plan.HybridHandler = func(index library.BlockingParamVal, state any) {
		result, err := json.Marshal(state)
		if err == nil {
			err = d.handle(ctx, fmt.Sprint(index), append(result, '\n'))
		}
		if err != nil && ctx.Err() == nil {
			logger.Error("a watch's handler failed", "error", err)
		}
	}
	return plan.RunWithClientAndHclog(client, hclog.NewNullLogger())
}

// retrying tries a query until it succeeds. After a failure the library would wait for up to three minutes, and then call the handler though nothing has changed.
func retrying(ctx context.Context, query library.WatcherFunc, logger hclog.Logger) library.WatcherFunc {
	return func(plan *library.Plan) (library.BlockingParamVal, any, error) {
		backoff := wait.NewBackoff(250*time.Millisecond, 15*time.Second).WithJitter()
		reported := -1 // the status of the last failure that was logged
		for {
			index, state, err := query(plan)
			if err == nil || ctx.Err() != nil {
				return index, state, err
			}
			if refusal, _ := errors.AsType[api.StatusError](err); refusal.Code != reported {
				reported = refusal.Code
				logger.Warn("a watch's query failed, and will be tried again", "error", err)
			}
			backoff.Sleep(ctx)
		}
	}
}

// A transport gives a watch's requests its token, in place of any that the library found in the agent's environment.
// It warns once when ACLs leave entries out of a result.
type transport struct {
	next     http.RoundTripper
	token    string
	logger   hclog.Logger
	filtered sync.Once
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Del(wire.Consul.Dialect().TokenHeader)
	if t.token != "" {
		request.Header.Set(wire.Consul.Dialect().TokenHeader, t.token)
	}
	reply, err := t.next.RoundTrip(request)
	if err == nil && reply.Header.Get(wire.FilteredHeader) != "" {
		t.filtered.Do(func() {
			t.logger.Warn("ACLs may have left entries out of a watch's result", "lacks", reply.Header.Get(wire.MissingHeader), "decision", reply.Header.Get(wire.DecisionHeader))
		})
	}
	return reply, err
}
