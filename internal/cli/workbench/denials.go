package workbench

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/api/client"
	"muster/internal/api/guard"
	record "muster/internal/auth/decisions"
	"muster/internal/cli/command"
)

const followEvery = time.Second

func denialsCommand() *command.Command {
	return &command.Command{
		Name:    "denials",
		Summary: "List what ACLs and intentions lately refused or hid, across the cluster",
		Help: `Like decisions are counted together, under the newest one's ID, which "explain" takes.
Those marked "polling" are requests that a view, such as the console, repeats by itself.
Without acl:read a token sees only its own. Exits with 2 if there are any.`,
		Examples: []string{"", "-follow", "-accessor 6a12"},
		Setup: func(f *command.Flags) command.Action {
			follow := f.Bool("follow", false, "Go on printing each group when it grows; JSON is then one object to a line")
			accessor := f.String("accessor", "", "List only those of the token with this `ID`")
			limit := f.Uint64("limit", 100, "The most groups to list, up to 10000")
			asJSON := f.Format()
			return func(c *command.Call) error {
				cl, err := connectMuster(c, false, "its decisions")
				if err != nil {
					return err
				}
				whose, err := cl.accessor(*accessor)
				if err != nil {
					return err
				}
				path := "/v1/muster/decisions?" + url.Values{"group": {""}, "accessor": {whose}, "limit": {strconv.FormatUint(*limit, 10)}}.Encode()
				if *follow {
					return followDenials(c, cl, path, *asJSON)
				}
				var groups []record.Record
				if err := cl.get(path, &groups); err != nil {
					return err
				}
				if uint64(len(groups)) == *limit {
					c.Warnf("Note: these are the newest %d groups; see -limit.", *limit)
				}
				return printResult(c, *asJSON, groups, len(groups) == 0, func(c *command.Call, groups []record.Record) {
					showDenials(c, groups)
					if len(groups) == 0 {
						c.Printf("No recent denials.\n")
					}
				})
			}
		},
	}
}

func followDenials(c *command.Call, cl *cluster, path string, asJSON bool) error {
	shown := map[string]bool{} // the IDs in the last reply
	failing := false
	for first := true; ; first = false {
		var groups []record.Record
		err := cl.get(path, &groups)
		switch {
		case err == nil:
			shown = showNewDenials(c, groups, shown, asJSON)
		case first || client.Status(err) == http.StatusForbidden:
			return err
		case !failing:
			c.Warnf("Warning: %v; trying again", err)
		}
		failing = err != nil
		time.Sleep(followEvery)
	}
}

// showNewDenials prints the groups whose IDs are not in shown, and returns the IDs of all groups.
func showNewDenials(c *command.Call, groups []record.Record, shown map[string]bool, asJSON bool) map[string]bool {
	ids := map[string]bool{}
	for _, group := range groups {
		ids[group.ID] = true
	}
	groups = slices.DeleteFunc(groups, func(group record.Record) bool { return shown[group.ID] })
	if !asJSON {
		showDenials(c, groups)
		return ids
	}
	for _, group := range slices.Backward(groups) {
		line, _ := json.Marshal(group)
		c.Text(string(line))
	}
	return ids
}

// showDenials prints the newest last, where a terminal leaves it in sight.
func showDenials(c *command.Call, groups []record.Record) {
	for _, r := range slices.Backward(groups) {
		token := "token " + cmp.Or(r.Accessor, "unknown")
		if r.Effect == guard.LoginRefused {
			token = "no token given out"
		} else if r.Anonymous {
			token = "anonymous"
		} else if r.Slot != "" {
			token += " from the " + r.Slot + " slot"
		}
		if r.Polling {
			token += " (polling)"
		}
		c.Printf("%s  %s  %dx %s: %s, %s\n", r.Time.Format(time.RFC3339), r.ID, r.Count, string(r.Effect), r.Request, token)
		var causes []string
		for _, check := range r.Checks[:min(len(r.Checks), 3)] {
			causes = append(causes, check.Words(check.Permission))
		}
		firstLine, _, _ := strings.Cut(r.Told, "\n")
		switch {
		case r.Connection != nil:
			c.Printf("    %s => %s: %s\n", r.Connection.Source, r.Connection.Destination, r.Connection.Because)
		case causes != nil:
			c.Printf("    lacks %s\n", strings.Join(causes, ", "))
		default:
			c.Printf("    %s\n", cmp.Or(r.Reason, firstLine))
		}
	}
}
