package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

// An exportedKey is one entry of the file that export writes and import reads.
type exportedKey struct {
	Key   string `json:"key"`
	Flags uint64 `json:"flags"`
	Value []byte `json:"value"`
}

var kvExportCommand = &command.Command{
	Name:     "export",
	Args:     "[PREFIX]",
	Summary:  "Print every key under a prefix as JSON",
	Examples: []string{"app/ > app.json"},
	Reach:    command.Cluster,
	Setup: command.NoFlags(func(c *command.Call) error {
		c.Listing()
		pairs, _, err := c.API.KV().List(c.Arg(0), c.Query())
		if err != nil {
			return queryFailed(err)
		}
		entries := make([]exportedKey, len(pairs))
		for i, pair := range pairs {
			entries[i] = exportedKey{Key: pair.Key, Flags: pair.Flags, Value: append([]byte{}, pair.Value...)} // "" and never null
		}
		text, err := json.MarshalIndent(entries, "", "\t")
		if err == nil {
			c.Text(string(text))
		}
		return err
	}),
}

var kvImportCommand = &command.Command{
	Name:     "import",
	Args:     "DATA",
	Summary:  "Write the keys that export printed",
	Help:     "DATA is the JSON itself, @FILE, or - for standard input. Nothing is written\nunless all of it parses.",
	Examples: []string{"@app.json", "-prefix=staging @app.json"},
	Reach:    command.Cluster,
	Setup: func(f *command.Flags) command.Action {
		prefix := f.String("prefix", "", "Put the keys in this `folder`")
		return func(c *command.Call) error {
			text, err := c.Document(c.Arg(0))
			if err != nil {
				return err
			}
			entries, err := parseExport(text)
			if err != nil {
				if path, ok := strings.CutPrefix(c.Arg(0), "@"); ok {
					return fmt.Errorf("%s: %w", path, err)
				}
				return err
			}
			for _, entry := range entries {
				if folder := strings.Trim(*prefix, "/"); folder != "" {
					entry.Key = folder + "/" + entry.Key
				}
				if _, err := c.API.KV().Put(&api.KVPair{Key: entry.Key, Flags: entry.Flags, Value: entry.Value}, nil); err != nil {
					return command.Failf("Error! Failed writing data for key %s: %v", entry.Key, err)
				}
				c.Printf("Imported: %s\n", entry.Key)
			}
			return nil
		}
	},
}

func parseExport(text string) ([]exportedKey, error) {
	var items []json.RawMessage
	err := json.Unmarshal([]byte(text), &items)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: %w", 1+strings.Count(text[:syntax.Offset], "\n"), err)
	}
	if err != nil {
		return nil, errors.New("want a JSON list, as kv export prints")
	}
	entries := make([]exportedKey, len(items))
	for i, item := range items {
		if err := json.Unmarshal(item, &entries[i]); err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
		if key := entries[i].Key; key == "" || key[0] == '/' {
			return nil, fmt.Errorf("entry %d: the key is missing or starts with a slash", i+1)
		}
	}
	return entries, nil
}
