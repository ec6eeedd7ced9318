package workbench

import (
	"fmt"
	"path/filepath"
	"slices"

	"muster/internal/auth/decisions/demand"
	"muster/internal/cli/command"
	"muster/internal/lib/hcltree"
)

// A result is what became of one assertion.
type result struct {
	File      string
	Line      int
	Test      string
	Assertion string
	Want, Got demand.Outcome
	Passed    bool
	Because   string
	ToAllow   string `json:",omitempty"`
	AddTo     string `json:",omitempty"`
}

func testCommand() *command.Command {
	return &command.Command{
		Name:    "test",
		Args:    "FILE...",
		Summary: "Check assertions about policies, for CI",
		Help: `A FILE, in HCL or JSON, holds blocks like this. In place of the policy files
beside it, a test may name a live cluster's policy_names, or a token's accessor.

  test "the app keeps to its keys" {
    policies = ["app.hcl"]
    allow    = ["key:write app/port", "GET /v1/kv/app/?recurse"]
    deny     = ["key:write app/db/password", "acl:read"]
  }

Exits with 2 if an assertion fails.`,
		Examples: []string{"policies/*_test.hcl"},
		Setup: func(f *command.Flags) command.Action {
			asJSON := f.Format()
			return func(c *command.Call) error {
				var results []result
				for _, path := range c.Args {
					more, err := runSuite(c, path)
					results = append(results, more...)
					if err != nil {
						return err
					}
				}
				failed := slices.ContainsFunc(results, func(r result) bool { return !r.Passed })
				return printResult(c, *asJSON, results, !failed, showResults)
			}
		},
	}
}

func runSuite(c *command.Call, path string) (results []result, _ error) {
	text, err := readFile(c, path)
	if err != nil {
		return nil, err
	}
	cases, err := parseSuite(text, filepath.Dir(path))
	if err != nil {
		return nil, inFile(path, err)
	}
	for _, t := range cases {
		s, err := t.open(c, t.assertions[0].aboutNomad())
		if err != nil {
			return nil, fmt.Errorf("%s: line %d: %w", path, t.line, err)
		}
		for _, a := range t.assertions {
			r := result{File: path, Line: a.line, Test: t.name, Assertion: a.text, Want: outcomeOf(a.allow)}
			if err := t.try(s, a.question, &r); err != nil {
				return nil, inFile(path, hcltree.Errorf(a.line, "%v", err))
			}
			r.Passed = r.Got == r.Want
			results = append(results, r)
		}
	}
	return results, nil
}

func outcomeOf(allowed bool) demand.Outcome {
	if allowed {
		return demand.Allowed
	}
	return demand.Denied
}

// try asks the question, and sets the outcome and its reason in r.
func (t testCase) try(s *subject, q question, r *result) error {
	if q.method == "" {
		v, err := s.decide(q.need)
		r.Got = outcomeOf(v.Allowed)
		r.Because = v.Because
		r.ToAllow, r.AddTo = v.ToAllow, v.AddTo
		return err
	}
	request, err := s.request(q.method, q.target, t.dialect)
	if err != nil {
		return err
	}
	p, err := request.Predict(s.decide, t.given)
	r.Got = p.Outcome
	r.Because = "it needs no permission"
	if len(p.Checks) > 0 {
		deciding := slices.IndexFunc(p.Checks, func(f demand.Finding) bool { return f.Allowed == p.Allowed })
		check := p.Checks[max(deciding, 0)]
		r.Because = "for " + check.Words(check.Permission) + ", " + check.Because
		r.ToAllow, r.AddTo = check.ToAllow, check.AddTo
	}
	return err
}

func showResults(c *command.Call, results []result) {
	failed := 0
	for _, r := range results {
		if r.Passed {
			continue
		}
		failed++
		c.Printf("%s:%d: %s: %s: want %s, got %s\n    because: %s\n", r.File, r.Line, r.Test, r.Assertion, string(r.Want), string(r.Got), r.Because)
		if r.Want == demand.Allowed {
			c.Printf("    to allow: %s\n", r.ToAllow)
		}
		if r.Want == demand.Allowed && r.AddTo != "" {
			c.Printf("    add to: %s\n", r.AddTo)
		}
	}
	c.Printf("%d passed, %d failed\n", len(results)-failed, failed)
}
