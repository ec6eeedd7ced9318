package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
	"muster/internal/mesh/intention"
)

var intentionCommand = &command.Command{
	Name: "intention", Summary: "Say which services may connect to which",
	Examples: []string{"create web db", "check web db"},
	Sub: []*command.Command{{
		Name:     "create",
		Args:     "SRC [DST...]",
		Summary:  "Allow or deny connections from one service to another",
		Help:     "SRC and DST are names of services, or * for all. With -file, each argument is a\nfile that holds one intention, or - for standard input.",
		Examples: []string{"web db", "-deny '*' db", "-file one.json two.json"},
		Reach:    command.Cluster,
		Setup:    createIntention,
	}, {
		Name:      "check",
		Args:      "SRC DST",
		Summary:   "Say whether one service may connect to another",
		Help:      "It exits with 0 if so, 1 if not, and 2 on an error.",
		Examples:  []string{"web db"},
		Reach:     command.Cluster,
		Setup:     command.NoFlags(checkIntention),
		ErrorCode: 2,
	}, {
		Name:     "get",
		Args:     "SRC-OR-ID [DST]",
		Summary:  "Show an intention",
		Examples: []string{"web db"},
		Reach:    command.Cluster,
		Setup:    command.NoFlags(getIntention),
	}, {
		Name:     "list",
		Summary:  "List the intentions, by falling precedence",
		Examples: []string{"", "-filter 'Action == deny'"},
		Reach:    command.Cluster,
		Setup:    listIntentions,
	}, {
		Name:     "match",
		Args:     "SERVICE",
		Summary:  "List the intentions that bear on a service, by falling precedence",
		Examples: []string{"db", "-source web"},
		Reach:    command.Cluster,
		Setup:    matchIntentions,
	}, {
		Name:     "delete",
		Args:     "SRC-OR-ID [DST]",
		Summary:  "Delete an intention",
		Examples: []string{"web db"},
		Reach:    command.Cluster,
		Setup:    command.NoFlags(deleteIntention),
	}},
}

func createIntention(f *command.Flags) command.Action {
	allow := f.Bool("allow", false, "Allow the connections, which is the default")
	deny := f.Bool("deny", false, "Deny the connections")
	files := f.Bool("file", false, "Read the intentions from files")
	replace := f.Bool("replace", false, "Replace an intention between the same services")
	meta := f.Map("meta", "Metadata of the intention")
	return func(c *command.Call) (err error) {
		var all []*api.Intention
		switch {
		case *allow && *deny:
			return command.Failf("Only one of -allow or -deny may be specified.")
		case *files && f.Given("allow", "deny", "meta"):
			return errors.New("with -file, the action and the metadata come from the files")
		case *files:
			if all, err = readIntentions(c); err != nil {
				return err
			}
		case len(c.Args) != 2:
			return command.Failf("Must specify two arguments: source and destination")
		default:
			all = []*api.Intention{{
				SourceName:      unscoped(c.Arg(0)),
				DestinationName: unscoped(c.Arg(1)),
				Action:          api.IntentionActionAllow,
				Meta:            meta,
			}}
			if *deny {
				all[0].Action = api.IntentionActionDeny
			}
		}
		for _, in := range all {
			if err := writeIntention(c, in, *replace); err != nil {
				return command.Failf("Error creating intention %q: %v", in, err)
			}
		}
		return nil
	}
}

// unscoped drops default/ from a name. The agent refuses any other scope.
func unscoped(text string) string {
	name, err := intention.ParseName("", text)
	if err != nil {
		return text
	}
	return name
}

// readIntentions reads every file before anything is written.
func readIntentions(c *command.Call) (all []*api.Intention, err error) {
	for _, path := range c.Args {
		text, name, err := readFile(c, path)
		if err != nil {
			return nil, err
		}
		d, err := intention.ParseDraft(text)
		if err == nil {
			err = d.Check()
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		all = append(all, &api.Intention{
			SourceName:      d.SourceName,
			DestinationName: d.DestinationName,
			Action:          api.IntentionAction(d.Action),
			Description:     d.Description,
			Meta:            d.Meta,
		})
	}
	return all, nil
}

func writeIntention(c *command.Call, in *api.Intention, replace bool) (err error) {
	connect := c.API.Connect()
	var old *api.Intention
	if replace {
		if old, _, err = connect.IntentionGetExact(in.SourceName, in.DestinationName, nil); err != nil {
			return err
		}
	}
	if old != nil {
		_, err = connect.IntentionUpsert(in, nil)
		return err
	}
	if _, _, err = connect.IntentionCreate(in, nil); err != nil { //nolint:staticcheck // Only this call refuses a duplicate.
		return err
	}
	c.Printf("Created: %s\n", in.String())
	return nil
}

func checkIntention(c *command.Call) error {
	allowed, _, err := c.API.Connect().IntentionCheck(&api.IntentionCheck{Source: c.Arg(0), Destination: c.Arg(1)}, c.Query())
	if err != nil {
		return &command.Failure{Code: 2, Message: fmt.Sprintf("Error checking the connection: %v", err)}
	}
	if !allowed {
		c.Printf("Denied\n")
		return &command.Failure{Code: 1}
	}
	c.Printf("Allowed\n")
	return nil
}

// findIntention looks up the intention that the arguments name.
func findIntention(c *command.Call) (in *api.Intention, err error) {
	which := fmt.Sprintf("ID %q", c.Arg(0))
	if len(c.Args) == 1 {
		in, _, err = c.API.Connect().IntentionGet(c.Arg(0), c.Query()) //nolint:staticcheck // the command takes IDs
	} else {
		which = fmt.Sprintf("source %q and destination %q", c.Arg(0), c.Arg(1))
		in, _, err = c.API.Connect().IntentionGetExact(c.Arg(0), c.Arg(1), c.Query())
	}
	if err == nil && in == nil {
		return nil, command.Failf("Error: Intention with %s not found.", which)
	}
	return in, err
}

func getIntention(c *command.Call) error {
	in, err := findIntention(c)
	if err != nil {
		return err
	}
	rows := [][]string{{"Source:", in.SourceString()}, {"Destination:", in.DestinationString()}, {"Action:", string(in.Action)}}
	if in.ID != "" {
		rows = append(rows, []string{"ID:", in.ID})
	}
	if in.Description != "" {
		rows = append(rows, []string{"Description:", in.Description})
	}
	for _, key := range slices.Sorted(maps.Keys(in.Meta)) {
		rows = append(rows, []string{"Meta[" + key + "]:", in.Meta[key]})
	}
	if !in.CreatedAt.IsZero() {
		rows = append(rows, []string{"Created At:", in.CreatedAt.Local().Format(time.RFC850)})
	}
	c.Table(2, rows)
	return nil
}

func listIntentions(f *command.Flags) command.Action {
	filter := f.String("filter", "", "Show only the intentions that match this `expression`")
	return func(c *command.Call) error {
		c.Listing()
		query := c.Query()
		query.Filter = *filter
		all, _, err := c.API.Connect().Intentions(query)
		if err != nil {
			return command.Failf("Failed to retrieve the intentions list: %v", err)
		}
		if len(all) == 0 {
			return &command.Failure{Code: 2, Message: "There are no intentions."}
		}
		rows := [][]string{{"ID", "Source", "Action", "Destination", "Precedence"}}
		for _, in := range all {
			rows = append(rows, []string{in.ID, in.SourceName, string(in.Action), in.DestinationName, strconv.Itoa(in.Precedence)})
		}
		c.Table(2, rows)
		return nil
	}
}

func matchIntentions(f *command.Flags) command.Action {
	source := f.Bool("source", false, "Match the intentions from the service")
	destination := f.Bool("destination", false, "Match the intentions to the service, which is the default")
	return func(c *command.Call) error {
		by := api.IntentionMatchDestination
		if *source && *destination {
			return command.Failf("Error: only one of -source or -destination may be specified")
		}
		if *source {
			by = api.IntentionMatchSource
		}
		matches, _, err := c.API.Connect().IntentionMatch(&api.IntentionMatch{By: by, Names: c.Args}, c.Query())
		if err != nil {
			return command.Failf("Error matching the connection: %v", err)
		}
		for _, in := range matches[c.Arg(0)] {
			c.Printf("%s\n", in.String())
		}
		return nil
	}
}

func deleteIntention(c *command.Call) error {
	in, err := findIntention(c) // Without this, deleting by a misspelt name would seem to succeed.
	if err != nil {
		return err
	}
	if len(c.Args) == 1 {
		_, err = c.API.Connect().IntentionDelete(in.ID, nil) //nolint:staticcheck // the command takes IDs
	} else {
		_, err = c.API.Connect().IntentionDeleteExact(in.SourceName, in.DestinationName, nil)
	}
	if err != nil {
		return command.Failf("Error deleting the intention: %v", err)
	}
	c.Printf("Intention deleted.\n")
	return nil
}
