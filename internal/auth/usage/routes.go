package usage

import (
	"cmp"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/identity"
	"muster/internal/auth/login"
)

// Prefix starts the paths of the routes for people.
const Prefix = "/v1/muster/acl/"

const (
	maxQuestions = 256
	// JSON may spell one byte in six.
	maxReportBody = 8 * (maxBatchBytes + 2*maxPendingBytes)
)

type handlers struct {
	identity *identity.Service
	logins   *login.Service
	tracker  *Tracker
}

// Routes returns the routes that either API serves.
func Routes(service *identity.Service, logins *login.Service, tracker *Tracker) []route.Route {
	a := handlers{service, logins, tracker}
	aclRead := aclapi.NeedsRead
	const own = "it tells the caller only what its own requests would"
	return []route.Route{
		{Pattern: "GET " + Prefix + "self", Doc: "Say whom the request runs as", Public: own, Runs: route.OnAgentOrDC, Handle: a.self},
		{Pattern: "PUT " + Prefix + "check", Doc: "Ask which of some needs the caller holds, and of the others why not", Public: own, Runs: route.OnAgentOrDC, Handle: check},
		{Pattern: "GET " + Prefix + "holder/{accessor}", Doc: "Read all the rules that a token holds", Needs: aclRead, Handle: a.holder},
		{Pattern: "PUT " + Prefix + "can/{accessor}", Doc: "Say whether a token holds a need, with each rule considered", Needs: aclRead, Handle: a.can},
		{Pattern: "PUT " + Prefix + "who-can", Doc: "List the tokens that hold a need, or can get it by submitting a job", Needs: aclRead, Handle: a.whoCan},
		{Pattern: "GET " + Prefix + "usage", Doc: "List the tokens, with when each was last used", Needs: aclRead, Handle: a.listUse},
		{Pattern: "GET " + Prefix + "usage/{accessor}", Doc: "Read what a token has been granted", Needs: aclRead, Handle: a.readUse},
		{Pattern: "GET " + Prefix + "policies", Doc: "Read the rules of both APIs' policies (`?name`)", Needs: aclRead, Handle: a.policies},
		{
			Pattern: "PUT " + Prefix + "impact", Doc: "Judge an edit or deletion of a policy, role or token by its holders' recorded use; it changes nothing",
			Needs: aclRead, MaxBody: 8 * acl.MaxPolicySize, Handle: a.impact,
		},
		{
			Pattern: "PUT " + Prefix + "review", Doc: "Lint other rules for a policy, and list what they gain and lose; it changes nothing",
			Needs: aclRead, MaxBody: 8 * acl.MaxPolicySize, Handle: a.review,
		},
		{Pattern: "PUT " + Prefix + "fix/{accessor}", Doc: "Work out the text of a policy that would give a token a need; it changes nothing", Needs: aclRead, Handle: a.fix},
		{Pattern: "PUT " + Prefix + "locate", Doc: "Find a rule that a decision cited in today's text of its policy", Needs: aclRead, Handle: a.locate},
		{Pattern: "PUT " + reportPath, Doc: "Hand the leader what the calling agent has granted", For: route.Nodes, MaxBody: maxReportBody, Handle: tracker.receive},
		{Pattern: "GET " + flushPollPath, Doc: "Say that the calling agent (and its `?node`) has reported all its grants, and wait to be asked again", For: route.Nodes, Handle: tracker.requests.handlePoll},
	}
}

func (a handlers) holder(r *route.Request) (any, error) {
	return a.identity.Holder(r.State, r.PathValue("accessor"))
}

func (a handlers) whoCan(r *route.Request) (any, error) {
	var need acl.Need
	holders, err := a.identity.Holders(r.State)
	decodeErr := r.Decode(&need)
	if err = cmp.Or(err, decodeErr, validate(need)); err != nil {
		return nil, err
	}
	grants := func(namespace string, need acl.Need) []identity.Holder {
		return a.logins.JobGrants(r.State, namespace, need)
	}
	unlimited := func(namespace string, need acl.Need) []identity.Holder {
		return a.logins.UnlimitedJobGrants(r.State, namespace, need)
	}
	return WhoCan(holders, need, Jobs{a.logins.JobNamespaces(r.State), grants, unlimited})
}

func (a handlers) policies(r *route.Request) (any, error) {
	return a.identity.Policies(r.State, r.Query.Get("name"))
}
