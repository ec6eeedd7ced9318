package template

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/auth/usage"
)

// This file keeps a rendered file in place when ACLs have emptied one of its lists.
//
// A reply's filtered header cannot show that, since a narrow token gets it on lists that are truly empty too.
// So a file remembers the permissions needed to read one entry of each list. If the token still has those, the entry is really gone.

// checkTime bounds the questions about one list, during which the task's other templates wait.
const checkTime = 5 * time.Second

// Samples holds, for each list that a file was rendered from, the permissions needed to read its first entry.
// A list that was empty has none. Samples are stored in the client's journal.
type Samples map[string][]acl.Need

func (q query) key() string { return q.call + " " + q.url }

// An emptyList is a list in which a template found no entry.
type emptyList struct {
	query
	*reply
	whole []acl.Need // the permissions needed to read the whole list, if it is in Consul
}

// A hold is the state of a file that is being kept. It is zero for any other.
type hold struct {
	until    time.Time // when the file is tried again
	pause    time.Duration
	reported string
}

// sample notes the permissions needed to read an entry of a list, if that is its first.
func (x *execution) sample(q query, needs ...acl.Need) {
	if x.samples[q.key()] == nil {
		x.samples[q.key()] = needs
	}
}

// listed is called when a list's entries have been sampled, with the permissions needed to read the whole list.
func (x *execution) listed(q query, whole ...acl.Need) {
	if _, noted := x.samples[q.key()]; !noted && x.seen[q] != nil && x.seen[q].err == nil {
		x.samples[q.key()] = nil
		x.empty = append(x.empty, emptyList{q, x.seen[q], whole})
	}
}

// mustKeep reports whether f must stay as it is for now, and tells the task why.
// A list of which f has no sample counts only if the rendering would replace a file that is in use.
func (s *Set) mustKeep(ctx context.Context, f *file, in *inputs, lists []emptyList, replaces bool) bool {
	for _, l := range lists {
		needs, sampled := f.samples[l.key()]
		if !sampled && replaces && l.filtered {
			needs = l.least()
		}
		if len(needs) == 0 {
			continue
		}
		hidden, explanation := s.hides(ctx, in, l, needs)
		if !hidden {
			continue
		}
		if summary, _, _ := strings.Cut(explanation, "\ndecision: "); explanation != "" && l.call+summary != f.hold.reported && ctx.Err() == nil {
			f.hold.reported = l.call + summary
			s.EmitEvent(fmt.Sprintf("Refused: %s: ACLs leave the list empty, so %s is kept as it is%s", l.call, *f.DestPath, explanation))
		}
		f.hold.pause = min(max(2*f.hold.pause, firstPause), lastPause)
		f.hold.until = time.Now().Add(f.hold.pause)
		return true
	}
	f.hold = hold{}
	return false
}

// least returns the needs without which no entry of the list could be read.
func (l emptyList) least() []acl.Need {
	needs := slices.Clone(l.whole)
	for i, need := range needs {
		if need.Scope == acl.Stem {
			needs[i].Scope = acl.Somewhere
		}
	}
	return needs
}

// hides reports whether the list may be empty because the token lacks one of needs.
// It gives no explanation if the list is only out of date.
func (s *Set) hides(ctx context.Context, in *inputs, l emptyList, needs []acl.Need) (hidden bool, explanation string) {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	read, err := url.Parse(l.url)
	if err == nil && l.consul {
		explanation, err = s.lacksInConsul(ctx, l, needs, read.Query().Get("dc"))
	} else if err == nil && l.filtered {
		explanation, err = s.lacksVariable(ctx, l, needs[0], read.Query().Get("region"))
	}
	if err != nil {
		return true, fmt.Sprintf("\nthe token's rules could not be checked: %.200v", err)
	} else if explanation != "" {
		return true, explanation
	}
	// The right may have been given since the list was read.
	if now := in.fetch(ctx, l.query, 0); now.reply == nil || !bytes.Equal(now.body, l.body) {
		in.refresh(l.query)
		return true, ""
	}
	return false, ""
}

// explain describes the refusals among the first n needs. The others are those of the whole list. If one of them
// is refused for the same permission, it is named instead, since its rule brings back every entry.
func explain(needs []acl.Need, answers []usage.Answer, n int) (explanation string) {
	var named []acl.Permission
	for i, need := range needs[:n] {
		if answers[i].Allowed || slices.Contains(named, need.Permission) {
			continue
		}
		named = append(named, need.Permission)
		a := answers[i]
		for j := n; j < len(needs); j++ {
			if needs[j].Permission == need.Permission && !answers[j].Allowed {
				need = needs[j]
				a = answers[j]
			}
		}
		explanation += fmt.Sprintf("\nlacks permission %v\nbecause: %s\nto allow: %s", need, a.Because, a.ToAllow)
		if a.AddTo != "" {
			explanation += "\nadd to: " + a.AddTo
		}
	}
	return explanation
}

// lacksInConsul explains those of needs that the task's token lacks in a datacenter, or returns "".
func (s *Set) lacksInConsul(ctx context.Context, l emptyList, needs []acl.Need, datacenter string) (string, error) {
	ask := func(method, question string, body, into any) error {
		answered, err := s.Consul(ctx, method, usage.Prefix+question+"?dc="+url.QueryEscape(datacenter), body)
		if err = cmp.Or(err, answered.Err()); err != nil {
			return err
		}
		return json.Unmarshal(answered.Body, into)
	}
	// Only the anonymous token is not told of hidden entries. HashiCorp's Consul answers neither question.
	var self usage.Self
	if !l.filtered {
		if err := ask(http.MethodGet, "self", nil, &self); err != nil || !self.Anonymous {
			return "", nil //nolint:nilerr // nothing says that ACLs are at work
		}
	}
	asked := slices.Concat(needs, l.whole)
	var answers []usage.Answer
	if err := ask(http.MethodPut, "check", asked, &answers); err != nil {
		return "", err
	} else if len(answers) != len(asked) {
		return "", fmt.Errorf("%d answers to %d questions", len(answers), len(asked))
	}
	return explain(asked, answers, len(needs)), nil
}

// lacksVariable explains why the task may no longer list a variable, or returns "". The servers answer no question
// about rights from a node, so it tries: the right is held if a list of that path is whole, or a read is not refused.
func (s *Set) lacksVariable(ctx context.Context, l emptyList, need acl.Need, region string) (string, error) {
	where := url.Values{"namespace": {need.Name}, "region": {region}, "prefix": {need.Path}}
	if listed := s.ask(ctx, query{call: l.call}.at("/v1/vars", where), 0); listed.err != nil || listed.filtered == "" {
		return "", listed.err
	}
	where.Del("prefix")
	read := s.ask(ctx, query{call: l.call}.at("/v1/var/"+need.Path, where), 0)
	switch read.Status {
	case http.StatusForbidden:
		return "\n" + read.err.Error(), nil
	case http.StatusNotFound:
		return "", nil
	}
	return "", read.err
}
