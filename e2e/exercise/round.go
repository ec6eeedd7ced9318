// Package exercise makes a running cluster write in every way that it can: by each route of
// both APIs, and by the commands that only timers and agents send. It is for tests, and
// works on the last release as on this build, since it knows agents only as processes.
//
// A new route that writes needs a request here, or e2e/upgrade fails. A new command
// needs one too, or no fixture in e2e/format will hold it.
package exercise

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
	"muster/internal/store"
)

const root = agenttest.Root

// A Request is one that succeeded.
type Request struct {
	Nomad        bool
	Method, Path string
}

// A Reading is a GET whose reply shows something that a round left, and does not change with time.
type Reading struct {
	Path  string
	Nomad bool `json:",omitempty"`
	Local bool `json:",omitempty"` // it comes from the agent's own files, which no snapshot holds
}

// A Round writes under one name, which no other round in that cluster may have.
type Round struct {
	// Requests and Readings grow with each step.
	Requests []Request
	Readings []Reading
	// BeforeRemoval, if set, is called before each request that removes rows, for a last look at them.
	BeforeRemoval func()
	// OldSecondary says that a secondary datacenter runs the last release, so that config entries which it could not copy are refused.
	OldSecondary bool

	t              *testing.T
	name, secret   string
	leader, client *Agent
	consul, nomad  api // the client's
}

// NewRound returns a round that sends its requests through client, which may be the leader itself.
// name is a word in lower case. secret will be that of a token which may read the round's keys.
func NewRound(t *testing.T, name, secret string, leader, client *Agent) *Round {
	r := &Round{t: t, name: name, secret: secret, leader: leader, client: client}
	r.consul, r.nomad = r.consulOf(client), r.nomadOf(client)
	return r
}

// All takes the steps that a primary datacenter of any size allows, other than Expire.
// The client must run tasks. It is left with one more, of the job "web" in the round's namespace.
func (r *Round) All() {
	r.keyring()
	guests := r.startGuests() // first, since the cluster takes seconds to miss them
	r.ACLs()
	r.Bootstrap()
	r.legacyTokens()
	r.imports()
	r.logIn()
	r.logInFromPod()
	r.serviceNames()
	r.Keys()
	r.catalog()
	r.queries()
	r.mesh()
	r.routing()
	r.agent()
	r.nomadACLs()
	r.checkAndSet()
	r.signOn()
	r.variables()
	r.schedulerSettings()
	r.passingJobs()
	r.forget(guests)
	r.collect()
	r.volumes()
	r.lastingJobs()
	r.usage()
}

// hasLevel2 is false below feature level 2, and if the round goes through the last release.
func (r *Round) hasLevel2() bool {
	return r.client.Binary == "" && StateOf(r.leader.API).Header.Format >= int(store.Level2)
}

func (r *Round) note(kind Reading, paths ...string) {
	for _, path := range paths {
		kind.Path = r.fill(path)
		if !slices.Contains(r.Readings, kind) {
			r.Readings = append(r.Readings, kind)
		}
	}
}

// fill puts the round's name in the place of ROUND.
func (r *Round) fill(text string) string { return strings.ReplaceAll(text, "ROUND", r.name) }

// An api is one of an agent's two. In the paths and bodies that its methods take, ROUND stands for the round's name.
type api struct {
	agenttest.API
	round *Round
	nomad bool
}

func (r *Round) consulOf(a *Agent) api { return api{a.API, r, false} }
func (r *Round) nomadOf(a *Agent) api  { return api{a.Scheduler, r, true} }

// send makes a request, written as "METHOD /path", that must succeed.
func (a api) send(request, body string) routetest.Response {
	a.T.Helper()
	return a.sendAs(root, request, body)
}

func (a api) sendAs(secret, request, body string) routetest.Response {
	a.T.Helper()
	return a.sendVerbatim(secret, request, a.round.fill(body))
}

var removal = regexp.MustCompile(`^DELETE |/(purge|system/gc|destroy|deregister|logout|force-leave)\b`)

func (a api) sendVerbatim(secret, request, body string) routetest.Response {
	a.T.Helper()
	if a.round.BeforeRemoval != nil && removal.MatchString(request) {
		a.round.BeforeRemoval()
	}
	method, path, _ := strings.Cut(a.round.fill(request), " ")
	reply := a.Do(secret, method, path, body)
	if reply.Status != http.StatusNoContent {
		reply.Want(http.StatusOK)
	}
	a.round.Requests = append(a.round.Requests, Request{a.nomad, method, path})
	return reply
}

// idOf is send for a request whose reply has an ID, which it returns.
func (a api) idOf(request, body string) string {
	a.T.Helper()
	var reply struct{ ID, AccessorID string }
	a.send(request, body).Into(&reply)
	return reply.ID + reply.AccessorID
}

// await returns once a GET succeeds and holds fragment.
func (a api) await(path, fragment string) {
	a.T.Helper()
	a.awaitReply(path, fragment, func(reply routetest.Response) bool {
		return reply.Status == http.StatusOK && strings.Contains(reply.Body, a.round.fill(fragment))
	})
}

// awaitNo returns once a GET succeeds and lacks fragment.
func (a api) awaitNo(path, fragment string) {
	a.T.Helper()
	a.awaitReply(path, "no "+fragment, func(reply routetest.Response) bool {
		return reply.Status == http.StatusOK && !strings.Contains(reply.Body, a.round.fill(fragment))
	})
}

func (a api) awaitReply(path, what string, wanted func(routetest.Response) bool) {
	a.T.Helper()
	var last routetest.Response
	defer func() {
		if !wanted(last) {
			a.T.Logf("the last reply was %d: %.2000s", last.Status, last.Body)
		}
	}()
	agenttest.Eventually(a.T, a.round.fill(what+" in "+path), func() bool {
		last = a.Do(root, "GET", a.round.fill(path), nil)
		return wanted(last)
	})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
