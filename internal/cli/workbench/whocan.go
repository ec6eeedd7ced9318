package workbench

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"muster/internal/acl"
	"muster/internal/auth/usage"
	"muster/internal/cli/command"
	"muster/internal/cli/remoteacl"
)

func whoCanCommand() *command.Command {
	return &command.Command{
		Name:     "who-can",
		Args:     "PERMISSION [RESOURCE] [PATH]",
		Summary:  "List the tokens that hold a permission",
		Help:     questionHelp + "\nOn Muster, the tokens that can get it by submitting a job come last.\nExits with 2 if no token does.",
		Examples: []string{"key:write app/db/password", "acl:write", "-prefix key:read app/", "nomad.namespace:submit-job prod"},
		Setup: func(f *command.Flags) command.Action {
			var how policyOptions
			f.Func("default-policy", "A real Consul's default policy, `allow|deny`, if it does not tell", how.setDefault)
			widen := declareScope(f)
			asJSON := f.Format()
			return func(c *command.Call) error {
				q, err := parseQuestion(c.Args)
				if err != nil {
					return err
				}
				if q.method != "" {
					return errors.New(`who-can takes a permission; "explain" names those of a request`)
				}
				if err := widen(&q); err != nil {
					return err
				}
				cl, err := connect(c, q.aboutNomad(), how)
				if err != nil {
					return err
				}
				if cl.foreign == nil && how.defaultPolicy != "" {
					c.Warnf("Warning: -default-policy has no effect, since Muster knows its own.")
				}
				grantees, err := cl.whoCan(q.need)
				if grantees == nil {
					return err
				}
				outcome := printResult(c, *asJSON, grantees, len(grantees) > 0, showGrantees)
				return cmp.Or(err, outcome)
			}
		},
	}
}

// whoCan may return an error together with the grantees that it could find.
func (cl *cluster) whoCan(need acl.Need) (grantees []usage.Grantee, unread error) {
	if cl.foreign == nil && cl.self.AccessorID == "" {
		return nil, remoteacl.ErrDisabled
	}
	if cl.foreign == nil {
		err := cl.put(usage.Prefix+"who-can", need, &grantees)
		return grantees, err
	}
	holders, err := cl.foreign.Holders()
	err = cmp.Or(cl.knows(need.Permission), err)
	if err != nil {
		return nil, err
	}
	grantees = []usage.Grantee{}
	inquiry := usage.NewInquiry(usage.Parser{}, need, true)
	for _, h := range holders {
		if g, err := inquiry.Ask(h); err != nil {
			unread = errors.Join(unread, fmt.Errorf("the token %s could not be judged: %w", h.AccessorID, err))
		} else if g != nil {
			grantees = append(grantees, *g)
		}
	}
	return grantees, unread
}

func showGrantees(c *command.Call, grantees []usage.Grantee) {
	rows := [][]string{{"AccessorID", "Description", "Roles", "Because"}}
	for _, g := range grantees {
		rows = append(rows, []string{cmp.Or(g.AccessorID, "-"), cmp.Or(g.Description, "-"), cmp.Or(strings.Join(g.Roles, ","), "-"), g.Because})
	}
	if len(grantees) == 0 {
		rows = [][]string{{"No token can."}}
	}
	c.Table(2, rows)
}
