package doctor

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"sync"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/lru"
	"muster/internal/lib/wait"
)

const (
	// Path is the route that gives a Result.
	Path       = "/v1/muster/doctor"
	surveyPath = Path + "/reports"
	reportPath = "/v1/muster/node/doctor"

	examineInterval = 3 * time.Second
	firstPause      = 100 * time.Millisecond // it doubles up to examineInterval, so that a new agent's report arrives soon
	reportInterval  = time.Minute
	reportTTL       = 3 * reportInterval
	lookUpTimeout   = 2 * time.Second // for an agent's tokens; less than a server has to answer another
	// A server holds this much of reports' JSON, and counts reportOverhead more for each.
	maxHeldBytes   = 32 << 20
	reportOverhead = 512
)

// Config is what a Service works with.
type Config struct {
	Self   Agent
	Server *cluster.Server // nil on a client agent
	// Facts must be cheap, and return when its context ends.
	Facts func(context.Context) Facts
	// Cluster is called on servers only.
	Cluster func(context.Context) Cluster
}

// A Service examines its agent and, on a server, holds the client agents' reports.
type Service struct {
	Config
	held *lru.Cache[string, heldReport]
}

type heldReport struct {
	Report
	at time.Time
}

// New returns a service that holds no reports.
func New(config Config) *Service {
	return &Service{config, lru.New[string, heldReport](maxHeldBytes)}
}

// Routes returns the routes of the API that servers speaks. They work with no leader.
func (s *Service) Routes(servers *link.Link) []route.Route {
	needs := []acl.Need{acl.ACLRead.Need()}
	if servers.API == wire.Consul {
		needs = append(needs, acl.OperatorRead.Need())
	}
	return []route.Route{{
		Pattern: "GET " + Path, Doc: "Check the cluster for common faults, and give their remedies", Needs: needs, Runs: route.OnEveryAgent,
		Handle: func(r *route.Request) (any, error) {
			// The router does not check ?region on a route that runs on every agent.
			var err error
			if servers.API == wire.Nomad {
				err = r.CheckRegion(r.Query.Get("region"))
			}
			if err != nil {
				return nil, err
			}
			return Diagnose(s.survey(r, servers)), nil
		},
	}, {
		Pattern: "GET " + surveyPath, Doc: "List the agents' reports that those checks rest on (`?local`)", Needs: needs, Runs: route.OnEveryAgent,
		Handle: func(r *route.Request) (any, error) {
			if r.Query.Has("local") {
				return Survey{Reports: s.reports(r.Context())}, nil
			}
			return s.survey(r, servers), nil
		},
	}, {
		Pattern: "PUT " + reportPath, Doc: "Hand a server what the calling agent found on itself", For: route.Nodes, Runs: route.OnAnyServer, Handle: s.receive,
	}}
}

func (s *Service) examine(ctx context.Context) Report {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	return Report{Agent: s.Self, Outcome: Examine(s.Facts(ctx))}
}

// reports returns a fresh report of this agent, and the recent ones that it holds for client agents.
func (s *Service) reports(ctx context.Context) []Report {
	reports := []Report{s.examine(ctx)}
	for _, key := range s.held.Keys() {
		if held, ok := s.held.Get(key); ok && time.Since(held.at) < reportTTL {
			held.Age = max(time.Since(held.at), 1) // only a fresh report has an Age of zero
			reports = append(reports, held.Report)
		}
	}
	return reports
}

func (s *Service) survey(r *route.Request, servers *link.Link) (survey Survey) {
	var work sync.WaitGroup
	work.Go(func() { survey.Reports = s.reports(r.Context()) })
	if s.Server != nil {
		work.Go(func() { survey.Cluster = new(s.Cluster(r.Context())) })
	}
	parts := route.AskServers[Survey](r, servers, s.Server, surveyPath, nil)
	work.Wait()
	for _, part := range parts {
		survey.Reports = append(survey.Reports, part.Value.Reports...)
		survey.Refusals = append(survey.Refusals, part.Value.Refusals...)
		if refusal, answered := errors.AsType[*wire.Error](part.Err); answered {
			survey.Refusals = append(survey.Refusals, refusal.Message)
		} else if s.Server == nil {
			survey.Cluster = part.Value.Cluster
		}
	}
	return survey
}

// receive stores a report under the name of the agent that sent it, whichever agent the report names.
func (s *Service) receive(r *route.Request) (any, error) {
	var report Report
	if err := r.Decode(&report); err != nil {
		return nil, err
	}
	report.Gossips = r.API() == wire.Consul
	if report.Gossips {
		report.Name = r.AgentName()
	} else {
		report.NodeID = r.AgentName()
	}
	body, err := r.Bytes()
	s.held.Put(report.key(), heldReport{report, time.Now()}, reportOverhead+len(body))
	return nil, err
}

// Report sends this client agent's report to the servers when it changes and at intervals, until ctx ends.
func (s *Service) Report(ctx context.Context, servers *link.Link) {
	var sent heldReport
	pauses := wait.NewBackoff(firstPause, examineInterval)
	for ctx.Err() == nil {
		report := s.examine(ctx)
		if time.Since(sent.at) >= reportInterval || !reflect.DeepEqual(report, sent.Report) {
			call := link.Call{Method: http.MethodPut, Path: reportPath, Body: report, Token: guard.AnonymousSecret, Target: cluster.Target{Any: true}}
			if _, err := servers.Call(ctx, call, nil); err == nil {
				sent = heldReport{report, time.Now()}
			} else {
				sent = heldReport{} // it may have arrived, so the last one must not pass for current
			}
		}
		pauses.Sleep(ctx)
	}
}
