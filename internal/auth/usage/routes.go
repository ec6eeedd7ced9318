package usage

import (
	"cmp"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/api/route"
	"muster/internal/api/wire"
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
	a, aclRead := handlers{service, logins, tracker}, []acl.Need{acl.ACLRead.Need()}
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
			Pattern: "PUT " + Prefix + "impact", Doc: "Judge the recorded use of a policy's holders by other rules; it changes nothing",
			Needs: aclRead, MaxBody: 8 * acl.MaxPolicySize, Handle: a.impact,
		},
		{
			Pattern: "PUT " + Prefix + "review", Doc: "Lint other rules for a policy, and list what they gain and lose; it changes nothing",
			Needs: aclRead, MaxBody: 8 * acl.MaxPolicySize, Handle: a.review,
		},
		{Pattern: "PUT " + Prefix + "locate", Doc: "Find a rule that a decision cited in today's text of its policy", Needs: aclRead, Handle: a.locate},
		{Pattern: "PUT " + reportPath, Doc: "Hand the leader what the calling agent has granted", For: route.Nodes, MaxBody: maxReportBody, Handle: tracker.receive},
		{Pattern: "GET " + flushPollPath, Doc: "Say that the calling agent (and its `?node`) has reported all its grants, and wait to be asked again", For: route.Nodes, Handle: tracker.requests.handlePoll},
	}
}

// Self is whom a request runs as. It is zero when ACLs are off.
type Self struct {
	AccessorID string
	Anonymous  bool   `json:",omitempty"`
	Slot       string `json:",omitempty"`
}

func (handlers) self(r *route.Request) (any, error) {
	err := r.Identify()
	return Self{r.Caller.Accessor, r.Caller.Anonymous, r.Caller.Slot}, err
}

// An Answer is what a caller may know of one of its own needs.
type Answer struct {
	Allowed                 bool
	Because, ToAllow, AddTo string `json:",omitempty"`
}

func check(r *route.Request) (any, error) {
	var needs []acl.Need
	if err := r.Identify(); err != nil {
		return nil, err
	} else if err := r.Decode(&needs); err != nil {
		return nil, err
	} else if len(needs) > maxQuestions {
		return nil, wire.BadRequest("Too many needs: %d, limit %d", len(needs), maxQuestions)
	}
	answers := make([]Answer, len(needs))
	for i, need := range needs {
		if err := validate(need); err != nil {
			return nil, err
		} else if (r.Caller.Anonymous || r.Caller.Slot != "") && revealsRuleNames(need) {
			return nil, wire.BadRequest("Send a token to ask about the names under a prefix: the answers would spell out rules")
		}
		whole := need
		whole.Permission = need.Permission.Whole()
		a := &answers[i]
		if a.Allowed = r.Caller.Authorizer.Allows(need) || r.Caller.Authorizer.Allows(whole); !a.Allowed {
			a.Because, a.ToAllow, a.AddTo = r.ExplainRefusal(need)
		}
	}
	return answers, nil
}

// revealsRuleNames reports whether the answer to need tells if some rule's name starts with a given text.
// A recursive delete tells anybody that of key:write.
func revealsRuleNames(need acl.Need) bool {
	prefix := need.Name
	if need.Permission.Resource() == acl.NomadVariables {
		prefix = need.Path
	}
	return prefix != "" && (need.Scope == acl.Somewhere || need.Scope == acl.Tree && need.Permission != acl.KeyWrite)
}

func validate(need acl.Need) error {
	switch {
	case !need.Permission.Known():
		return wire.BadRequest("Unknown Permission %.100s", acl.Quote(string(need.Permission)))
	case need.Scope > acl.Somewhere || need.Stored || need.Sidecar && need.Permission.Resource() != acl.Service:
		return wire.BadRequest("A need has a Scope from 0 to %d, no Stored, and Sidecar only on a service", acl.Somewhere)
	case !need.Permission.Resource().Named() && (need.Name != "" || need.Scope == acl.Tree || need.Scope == acl.Stem):
		return wire.BadRequest("%s is not granted by name: leave out Name and Scope", need.Permission)
	case len(need.Name)+len(need.Path) > maxNameBytes:
		return wire.BadRequest("A need's name is longer than %d bytes", maxNameBytes)
	}
	return nil
}

func (a handlers) holder(r *route.Request) (any, error) {
	return a.identity.Holder(r.State, r.PathValue("accessor"))
}

func (a handlers) whoCan(r *route.Request) (any, error) {
	var need acl.Need
	holders, err := a.identity.Holders(r.State)
	if err = cmp.Or(err, r.Decode(&need), validate(need)); err != nil {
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

// A LastUse is when a token was last used, if it has been.
type LastUse struct {
	API         identity.API
	AccessorID  string
	Description string
	Last        time.Time `json:",omitzero"`
}

func (a handlers) listUse(r *route.Request) (any, error) {
	if _, err := a.collectUsage(r); err != nil {
		return nil, err
	}
	holders, err := a.identity.Holders(r.State)
	if err != nil {
		return nil, err
	}
	list := []LastUse{}
	for h := range holders {
		if h.AccessorID != "" {
			list = append(list, LastUse{h.API, h.AccessorID, h.Description, cmp.Or(usages.Get(r.State, h.AccessorID), &Usage{}).Last})
		}
	}
	slices.SortStableFunc(list, func(a, b LastUse) int { return a.Last.Compare(b.Last) })
	return list, nil
}

// collectUsage renews r once the latest use is stored, and returns the agents whose part of it may be missing.
func (a handlers) collectUsage(r *route.Request) (silent []string, err error) {
	if silent, err = a.tracker.collect(r.Context()); err != nil {
		return nil, err
	}
	return silent, r.Reauthorize()
}

// A Record is a token's stored use, as it is read.
type Record struct {
	Usage
	// Silent names the agents that did not answer, and so may have granted more.
	Silent []string `json:",omitempty"`
}

// Complete reports whether Needs holds all that the token has been granted in this datacenter.
func (r *Record) Complete() bool { return r.Usage.Complete() && len(r.Silent) == 0 }

func (a handlers) readUse(r *route.Request) (any, error) {
	accessor := r.PathValue("accessor")
	if _, err := a.identity.Holder(r.State, accessor); err != nil {
		return nil, err
	}
	silent, err := a.collectUsage(r)
	if err != nil {
		return nil, err
	}
	return Record{*cmp.Or(usages.Get(r.State, accessor), &Usage{AccessorID: accessor}), silent}, nil
}

// A Proposal is other rules for a policy.
type Proposal struct {
	Dialect     acl.Dialect // which tells the API that the policy is of
	Name, Rules string
}

func (a handlers) impact(r *route.Request) (any, error) {
	var proposal Proposal
	if err := r.Decode(&proposal); err != nil {
		return nil, err
	} else if proposal.Name == "" {
		return nil, wire.BadRequest("Missing Name")
	}
	silent, err := a.collectUsage(r)
	if err != nil {
		return nil, err
	}
	before, found, err := a.storedPolicy(r, proposal)
	if !found {
		return nil, cmp.Or(err, wire.NotFound("No policy of the dialect %.16q is named %.256q", proposal.Dialect, proposal.Name))
	}
	after, parser := before, Parser{}
	after.Rules = proposal.Rules
	if _, err := parser.parse(after); err != nil {
		return nil, wire.BadRequest("%v", err)
	}
	holders, err := a.identity.Holders(r.State)
	if err != nil {
		return nil, err
	}
	impacts, change := []Impact{}, rewrite{parser, before, after, map[string][2]analysis.Set{}}
	for h := range holders {
		if h.DependsOn(before) {
			impact, err := change.impact(h, usages.Get(r.State, h.AccessorID))
			if err = cmp.Or(err, r.Context().Err()); err != nil {
				return nil, err
			}
			impact.Complete = impact.Complete && len(silent) == 0
			impacts = append(impacts, impact)
		}
	}
	return impacts, nil
}
