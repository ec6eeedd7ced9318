package workbench

import (
	"errors"
	"fmt"
	"strings"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/auth/decisions/demand"
	"muster/internal/cli/command"
)

func explainCommand() *command.Command {
	return &command.Command{
		Name:    "explain",
		Args:    "QUESTION...",
		Summary: "Say why something is allowed or denied, and what would allow it",
		Help: `QUESTION is a decision's ID, PERMISSION [RESOURCE], or METHOD PATH.
` + questionHelp + `
It is asked of the token in use, unless an option names another or some policies.
Exits with 0 if it is allowed in full, 2 if not, and 1 on an error.`,
		Examples: []string{
			"01JFX3V8Q4N7K2M9T5R6W0YZAB", "-accessor 6a12 key:write app/db/password", "-policy app.hcl service:read web",
			"-policy ops.hcl GET /v1/node/ID/allocations", "-on service=web PUT /v1/agent/service/register",
		},
		Setup: func(f *command.Flags) command.Action {
			var whose selection
			whose.declare(f)
			f.StringVar(&whose.accessor, "accessor", "", "Ask of the live token with this `ID`, or a unique start of it, or anonymous")
			files := f.List("policy", "Ask of the policy in this `file`, with no server")
			names := f.List("policy-name", "Ask of the live policy with this `name`")
			on := f.Map("on", "For a request, a name that its body or a stored row would give (service=web, namespace=prod)")
			widen := declareScope(f)
			asJSON := f.Format()
			return func(c *command.Call) error {
				whose.files, whose.names = *files, *names
				if len(c.Args) == 1 && !strings.ContainsAny(c.Arg(0), ": ") {
					if f.Given("accessor", "policy", "policy-name", "on", "prefix", "sidecar", "default-policy") {
						return fmt.Errorf("%.64q is no permission, and a decision is shown as it was made, without those options", c.Arg(0))
					}
					return lookUp(c, whose.dialect == acl.Nomad, *asJSON, errAnswerIsNo)
				}
				q, err := parseQuestion(c.Args)
				if len(c.Args) == 1 {
					q, err = parseSentence(c.Arg(0))
				}
				given, badName := namesByResource(on)
				err = errors.Join(err, badName)
				if err == nil {
					err = widen(&q)
				}
				if err != nil {
					return err
				}
				if q.method == "" && len(on) > 0 {
					return errors.New("-on goes with a request")
				}
				return explain(c, whose, q, given, *asJSON)
			}
		},
	}
}

func explain(c *command.Call, whose selection, q question, given map[acl.Resource]string, asJSON bool) error {
	s, err := whose.open(c, q.aboutNomad())
	if err != nil {
		return err
	}
	if q.method == "" {
		v, err := s.decide(q.need)
		if err != nil {
			return err
		}
		if sidecar := q.need.AsSidecar(); !v.Allowed && sidecar != q.need && q.need.Permission.Resource() == acl.Service {
			if other, _ := s.decide(sidecar); other.Allowed {
				c.Warnf("Note: it is allowed for the sidecar that has this name; see -sidecar.")
			}
		}
		return printResult(c, asJSON, v, v.Allowed, func(c *command.Call, v analysis.Evaluation) {
			outcome := "denied"
			if v.Allowed {
				outcome = "allowed"
			}
			c.Printf("%s: %s\n", outcome, v.Words(v.Permission))
			showReasons(c, "", v)
		})
	}
	request, err := s.request(q.method, q.target, whose.dialect)
	if err != nil {
		return err
	}
	p, err := request.Predict(s.decide, given)
	if err != nil {
		return err
	}
	return printResult(c, asJSON, p, p.Allowed, showPrediction)
}

func showReasons(c *command.Call, indent string, v analysis.Evaluation) {
	c.Printf("%sbecause: %s\n", indent, v.Because)
	if v.ToAllow != "" {
		c.Printf("%sto allow: %s\n", indent, v.ToAllow)
	}
	if v.AddTo != "" {
		c.Printf("%sadd to: %s\n", indent, v.AddTo)
	}
	if len(v.Considered) > 0 {
		c.Printf("%srules considered:\n", indent)
	}
	for _, candidate := range v.Considered {
		mark := "-"
		if candidate.Won {
			mark = "*"
		}
		c.Printf("%s  %s %s\n%s    %s\n", indent, mark, cite(candidate.Citation), indent, candidate.Outcome)
	}
}

func cite(rule analysis.Citation) string {
	if rule.Rule == "" {
		return "no rule, so the default"
	}
	return fmt.Sprintf("%s %q line %d: %s", rule.Kind, rule.Policy, rule.Line, rule.Rule)
}

var (
	outcomes = map[demand.Outcome]string{
		demand.Shortened: ", with rows hidden",
		demand.Denied:    ", which is refused or shows nothing",
		demand.Depends:   ", by what its body or a stored row names (see -on)",
	}
	roles = map[demand.Role]string{
		demand.Required:    "needs",
		demand.FiltersRows: "shows only rows with",
		demand.Conditional: "in some cases needs",
		demand.RevealsMore: "tells more with",
	}
	extents = map[demand.Extent]string{demand.All: "granted", demand.Some: "granted on some names only", demand.None: "not granted"}
)

func showPrediction(c *command.Call, p demand.Prediction) {
	c.Printf("%s: %s%s\n", string(p.Outcome), p.Route, outcomes[p.Outcome])
	if p.Public != "" {
		c.Printf("because: it needs no permission; %s\n", p.Public)
	}
	for _, check := range p.Checks {
		what := check.Words(check.Permission)
		for _, other := range check.Or {
			what += ", or " + string(other)
		}
		c.Printf("\n%s %s: %s\n", roles[check.Role], what, extents[check.Held])
		showReasons(c, "  ", check.Evaluation)
	}
}
