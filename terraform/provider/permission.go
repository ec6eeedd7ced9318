package provider

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"muster/internal/acl"
)

const (
	maxQuestions     = 256 // the server's limit for one request
	maxRefusalsShown = 20
)

// A demand is met by any one of its needs. A refusal names the first.
type demand []acl.Need

// all returns a demand for each need.
func all(needs ...acl.Need) []demand {
	demands := make([]demand, len(needs))
	for i, need := range needs {
		demands[i] = demand{need}
	}
	return demands
}

type answer struct {
	Allowed                 bool
	Because, ToAllow, AddTo string
}

// A refusal explains each demand that the token does not meet.
type refusal []string

func (r refusal) Error() string {
	text := strings.Join(r[:min(len(r), maxRefusalsShown)], "\n\n")
	if more := len(r) - maxRefusalsShown; more > 0 {
		text += fmt.Sprintf("\n\nand %d more permissions", more)
	}
	return text
}

// require returns a refusal unless the token meets every demand here. It skips a demand on a name that is not known yet.
func (s site) require(demands ...demand) error {
	var asked []demand
	for _, d := range demands {
		if !slices.ContainsFunc(d, func(need acl.Need) bool { return isUnknown(need.Name, need.Path) }) {
			asked = append(asked, s.askable(d))
		}
	}
	answers, err := s.ask(slices.Concat(asked...))
	if err != nil {
		return err
	}
	var refused refusal
	for _, d := range asked {
		if !slices.ContainsFunc(d, func(need acl.Need) bool { return answers[need].Allowed }) {
			refused = append(refused, s.explain(d[0], answers[d[0]]))
		}
	}
	if refused == nil {
		return nil
	}
	return refused
}

// askable replaces a demand to read a whole prefix if the caller has no token. The server does not answer that question for
// such a caller, but it answers two others that each imply it.
func (s site) askable(d demand) demand {
	if prefix := d[0].Name; s.agent.Token == "" && prefix != "" && d[0] == acl.KeyRead.Over(acl.Tree, prefix) {
		return demand{acl.KeyWrite.Over(acl.Tree, prefix), acl.KeyRead.Over(acl.Tree, "")}
	}
	return d
}

func (s site) ask(needs []acl.Need) (map[acl.Need]answer, error) {
	answers := map[acl.Need]answer{}
	for batch := range slices.Chunk(needs, maxQuestions) {
		var replies []answer
		err := s.put("/v1/muster/acl/check", batch, &replies)
		switch {
		case hasStatus(err, http.StatusForbidden):
			return nil, fmt.Errorf("the provider's own token is not accepted; it may have expired or been deleted\n%w", err)
		case hasStatus(err, http.StatusNotFound):
			return nil, fmt.Errorf("check permissions: this is no Muster agent\n%w", err)
		case err != nil:
			return nil, fmt.Errorf("check permissions: %w", err)
		case len(replies) != len(batch):
			return nil, errors.New("check permissions: the agent left questions unanswered")
		}
		for i, need := range batch {
			answers[need] = replies[i]
		}
	}
	return answers, nil
}

func (s site) explain(need acl.Need, a answer) string {
	where := ""
	if need.Scope == acl.Tree {
		where = " and every name under it"
	}
	if s.datacenter != "" {
		where += " in datacenter " + acl.Quote(s.datacenter)
	}
	text := fmt.Sprintf("the token lacks permission %s%s\nbecause: %s\nto allow: %s", need, where, a.Because, a.ToAllow)
	if a.AddTo != "" {
		text += "\nadd to: " + a.AddTo
	}
	return text
}
