package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"muster/internal/cli/command"
	"muster/internal/mesh/entry"
)

var entryCommand = &command.Command{
	Name: "config", Summary: "Manage the mesh's config entries",
	Help:     "The kinds are service-defaults, proxy-defaults, mesh and service-intentions.",
	Examples: []string{"write web.hcl", "list -kind service-defaults"},
	Sub: []*command.Command{{
		Name:     "write",
		Args:     "FILE",
		Summary:  "Create or replace a config entry",
		Help:     "FILE holds one entry in HCL or JSON, or is - for standard input.",
		Examples: []string{"web.hcl", "-cas -modify-index 0 web.json"},
		Reach:    command.Cluster,
		Setup:    writeEntry,
	}, {
		Name:     "read",
		Summary:  "Print a config entry as JSON",
		Examples: []string{"-kind service-defaults -name web"},
		Reach:    command.Cluster,
		Setup:    readEntry,
	}, {
		Name:     "list",
		Summary:  "List the names of the config entries of a kind",
		Examples: []string{"-kind service-intentions"},
		Reach:    command.Cluster,
		Setup:    listEntries,
	}, {
		Name:     "delete",
		Summary:  "Delete a config entry",
		Examples: []string{"-kind service-defaults -name web", "-filename web.hcl"},
		Reach:    command.Cluster,
		Setup:    deleteEntry,
	}},
}

// readFile returns a file, or standard input for "-", and what to call it in a message.
func readFile(c *command.Call, path string) (text []byte, name string, err error) {
	source, name := "@"+path, path
	if path == "-" {
		source, name = path, "standard input"
	}
	text, err = c.Data(source)
	if len(text) > entry.MaxSize {
		err = fmt.Errorf("%s is over the limit of %d bytes", name, entry.MaxSize)
	}
	return text, name, err
}

// loadEntry returns an entry's text, and what it holds.
func loadEntry(c *command.Call, path string) ([]byte, *entry.Entry, error) {
	text, name, err := readFile(c, path)
	if err != nil {
		return nil, nil, command.Failf("Failed to load data: %v", err)
	}
	e, _, err := entry.Parse(text) // the agent gives the warnings
	if err != nil {
		return nil, nil, command.Failf("Failed to decode config entry input: %s: %v", name, err)
	}
	return text, e, nil
}

// entryCAS declares -cas and -modify-index. It returns a function that gives the index, or nil without -cas.
func entryCAS(f *command.Flags) func() (*uint64, error) {
	cas := f.Bool("cas", false, "Do it only if the entry's ModifyIndex is -modify-index")
	index := f.Uint64("modify-index", 0, "The `index` for -cas; 0 stands for no entry")
	return func() (*uint64, error) {
		if *cas {
			return index, nil
		}
		if f.Given("modify-index") {
			return nil, command.Failf("Cannot specify -modify-index without -cas")
		}
		return nil, nil
	}
}

func writeEntry(f *command.Flags) command.Action {
	cas := entryCAS(f)
	return func(c *command.Call) error {
		index, err := cas()
		if err != nil {
			return err
		}
		text, e, err := loadEntry(c, c.Arg(0))
		if err != nil {
			return err
		}
		path := "/v1/config"
		if index != nil {
			path += fmt.Sprint("?cas=", *index)
		}
		written, err := c.Exchange(http.MethodPut, path, string(text))
		if err != nil {
			return command.Failf("Error writing config entry %s/%s: %v", e.Kind, e.Name, err)
		}
		if strings.TrimSpace(written) != "true" {
			return command.Failf("Config entry not updated: %s/%s", e.Kind, e.Name)
		}
		c.Printf("Config entry written: %s/%s\n", e.Kind, e.Name)
		return nil
	}
}

func requireFlags(f *command.Flags, names ...string) error {
	for _, name := range names {
		if f.Lookup(name).Value.String() == "" {
			return command.Failf("Must specify the -%s parameter", name)
		}
	}
	return nil
}

func readEntry(f *command.Flags) command.Action {
	kind := f.String("kind", "", "The entry's `kind`")
	name := f.String("name", "", "The entry's `name`")
	return func(c *command.Call) error {
		if err := requireFlags(f, "kind", "name"); err != nil {
			return err
		}
		var e json.RawMessage
		if _, err := c.API.Raw().Query("/v1/config/"+*kind+"/"+*name, &e, c.Query()); err != nil {
			return command.Failf("Error reading config entry %s/%s: %v", *kind, *name, err)
		}
		return c.JSON(e)
	}
}

func listEntries(f *command.Flags) command.Action {
	kind := f.String("kind", "", "The entries' `kind`")
	filter := f.String("filter", "", "Show only the entries that match this `expression`")
	return func(c *command.Call) error {
		if err := requireFlags(f, "kind"); err != nil {
			return err
		}
		c.Listing()
		query := c.Query()
		query.Filter = *filter
		all, _, err := c.API.ConfigEntries().List(*kind, query)
		if err != nil {
			return command.Failf("Error listing config entries for kind %q: %v", *kind, err)
		}
		for _, e := range all {
			c.Printf("%s\n", e.GetName())
		}
		return nil
	}
}

func deleteEntry(f *command.Flags) command.Action {
	kind := f.String("kind", "", "The entry's `kind`")
	name := f.String("name", "", "The entry's `name`")
	file := f.String("filename", "", "Take the kind and name from the entry in this `file`")
	cas := entryCAS(f)
	return func(c *command.Call) error {
		index, err := cas()
		switch {
		case err != nil:
		case index != nil && *index == 0:
			err = command.Failf("Must specify a -modify-index greater than 0 with -cas")
		case *file == "":
			err = requireFlags(f, "kind", "name")
		case f.Given("kind", "name"):
			err = command.Failf("filename can't be used with kind or name")
		default:
			var e *entry.Entry
			if _, e, err = loadEntry(c, *file); err == nil {
				*kind = string(e.Kind)
				*name = e.Name
			}
		}
		if err != nil {
			return err
		}
		deleted := true
		if index != nil {
			deleted, _, err = c.API.ConfigEntries().DeleteCAS(*kind, *name, *index, nil)
		} else {
			_, err = c.API.ConfigEntries().Delete(*kind, *name, nil)
		}
		if err != nil {
			return command.Failf("Error deleting config entry %s/%s: %v", *kind, *name, err)
		}
		if !deleted {
			return command.Failf("Config entry not deleted: %s/%s", *kind, *name)
		}
		c.Printf("Config entry deleted: %s/%s\n", *kind, *name)
		return nil
	}
}
