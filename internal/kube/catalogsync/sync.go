// Package catalogsync keeps the catalog in step with a Kubernetes cluster's Services and injected pods.
// It remembers nothing: each pass compares all that should be with all that is.
package catalogsync

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"muster/internal/api/link"
	"muster/internal/auth/kubename"
	"muster/internal/consul/catalog"
	"muster/internal/kube/inject"
	"muster/internal/lib/kubeapi"
	"muster/internal/lib/wait"
)

const (
	// A pass is followed by a pause of at least minPause, which gathers a rollout's changes into few passes.
	minPause = 200 * time.Millisecond
	// A failed pass is repeated after retryInterval, and any other after resyncInterval.
	retryInterval  = 2 * time.Second
	resyncInterval = time.Minute
	callTimeout    = 20 * time.Second
	blockingWait   = 5 * time.Minute
	maxWrites      = 16 // at once, so that they share Raft entries
)

// A Syncer owns the instances on one catalog node that carry its mark.
type Syncer struct {
	Rules
	Kube    *kubeapi.Client
	Catalog *api.Client
	Node    string
	Shared  kubename.Sharing // the shared names, which the sync keeps set on the servers
	Log     hclog.Logger

	reported map[string]bool // the last pass's problems, which are not logged again
}

// Run syncs until ctx ends. The rows stay then, so a restart is no outage.
func (s *Syncer) Run(ctx context.Context) {
	changed := make(chan struct{}, 1)
	wake := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	failed := func(err error) {
		s.Log.Warn("cannot read Kubernetes, and will change nothing until it can", "error", err)
	}
	pods := &kubeapi.Mirror[*inject.Pod]{Client: s.Kube, Path: "/api/v1/pods", Changed: wake, Failed: failed}
	services := &kubeapi.Mirror[*service]{Client: s.Kube, Path: "/api/v1/services", Changed: wake, Failed: failed}
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { pods.Run(ctx) })
	workers.Go(func() { s.watch(ctx, "/v1/health/node/"+s.Node, `CheckID == ""`, wake) }) // the filter empties the reply
	workers.Go(func() { s.watch(ctx, kubename.ListPath, "", wake) })
	withServices := len(s.Services.Allow) > 0
	if withServices {
		workers.Go(func() { services.Run(ctx) })
	}
	for ctx.Err() == nil {
		next := resyncInterval
		allPods, podsCurrent := pods.All()
		allServices, servicesCurrent := services.All()
		if podsCurrent && (servicesCurrent || !withServices) {
			desired := s.desired(allPods, allServices)
			failures := s.pass(ctx, desired)
			if ctx.Err() == nil {
				s.report(append(desired.problems, failures...))
			}
			if failures != nil {
				next = retryInterval
			}
		}
		wait.Sleep(ctx, minPause)
		select {
		case <-changed:
		case <-time.After(next):
		case <-ctx.Done():
		}
	}
}

// watch calls wake whenever the reply of a route may have changed, as after a restore or somebody else's write.
func (s *Syncer) watch(ctx context.Context, route, filter string, wake func()) {
	_ = link.Follow(ctx, link.Query[uint64]{ // It ends only with ctx.
		Fetch: func(ctx context.Context, after uint64) (uint64, error) {
			defer wake() // After an error too, since the pass that follows reports it.
			ctx, cancel := context.WithTimeout(ctx, blockingWait+blockingWait/16+callTimeout)
			defer cancel()
			options := &api.QueryOptions{WaitIndex: after, WaitTime: blockingWait, Filter: filter}
			meta, err := s.Catalog.Raw().Query(route, new(json.RawMessage), options.WithContext(ctx)) // Only the index is of use.
			if err != nil {
				return 0, err
			}
			return meta.LastIndex, nil
		},
		Retry: wait.NewBackoff(retryInterval+minPause, retryInterval+minPause),
		Gap:   minPause,
	})
}

// pass makes the catalog match desired, as far as it can, and returns what failed.
func (s *Syncer) pass(ctx context.Context, desired *desiredState) (failures []error) {
	var stored catalog.NodeServices
	var checks []*catalog.Check
	shortened, err := s.read(ctx, "/v1/catalog/node-services/", &stored)
	if err != nil {
		return []error{err}
	}
	if _, err := s.read(ctx, "/v1/health/node/", &checks); err != nil {
		return []error{err}
	}
	if failures, err = s.enforceOwners(ctx, desired, stored.Services); err != nil {
		return []error{err}
	}
	if shortened { // nothing is removed for being absent from the catalog, so the rest can go on
		failures = append(failures, fmt.Errorf("ACLs hide instances on node %q from the sync's token, so it cannot remove those that are gone: "+
			`it needs node %q { policy = "write" } and service_prefix "" { policy = "write" }`, s.Node, s.Node))
	}
	var mu sync.Mutex
	var writes errgroup.Group
	writes.SetLimit(maxWrites)
	for _, c := range plan(s.Node, desired.rows, stored.Services, checks) {
		writes.Go(func() error {
			if err := s.write(ctx, c); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures = append(failures, fmt.Errorf("%s %s: %w", c.verb(), c.id, err))
			}
			return nil
		})
	}
	_ = writes.Wait() // each write keeps its own error
	return failures
}

func (s *Syncer) read(ctx context.Context, route string, out any) (shortened bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	meta, err := s.Catalog.Raw().Query(route+s.Node, out, new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return false, fmt.Errorf("read the catalog: %w", err)
	}
	return meta.ResultsFilteredByACLs, nil
}

func (s *Syncer) write(ctx context.Context, c change) (err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	options := new(api.WriteOptions).WithContext(ctx)
	if c.put == nil {
		_, err = s.Catalog.Catalog().Deregister(&api.CatalogDeregistration{Node: s.Node, ServiceID: c.id}, options)
	} else {
		_, err = s.Catalog.Raw().Write("/v1/catalog/register", c.put, nil, options)
	}
	if err == nil {
		s.Log.Info("changed the catalog", "action", c.verb(), "id", c.id)
	}
	return err
}

// report logs the problems that the last pass did not have.
func (s *Syncer) report(problems []error) {
	current := map[string]bool{}
	for _, problem := range problems {
		key := problem.Error()
		if refusal, ok := errors.AsType[api.StatusError](problem); ok { // The body differs each time, since it holds a decision's ID.
			key = strings.Replace(key, refusal.Body, "", 1)
		}
		if !s.reported[key] && !current[key] {
			s.Log.Warn("cannot sync", "error", problem)
		}
		current[key] = true
	}
	s.reported = current
}
