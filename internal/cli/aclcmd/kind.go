package aclcmd

import (
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

// A kind is tokens, policies, roles and the like: what commands name by ID, by the start of an ID, or by name.
type kind struct {
	noun, path string
	list       string // the path that lists them
	remove     func(*api.ACL, string, *api.WriteOptions) (*api.WriteMeta, error)
}

var (
	tokens   = kind{"Token", "/v1/acl/token", "/v1/acl/tokens", (*api.ACL).TokenDelete}
	policies = kind{"Policy", "/v1/acl/policy", "/v1/acl/policies", (*api.ACL).PolicyDelete}
	roles    = kind{"Role", "/v1/acl/role", "/v1/acl/roles", (*api.ACL).RoleDelete}
	methods  = kind{"Auth method", "/v1/acl/auth-method", "/v1/acl/auth-methods", (*api.ACL).AuthMethodDelete}
	bindings = kind{"Binding rule", "/v1/acl/binding-rule", "/v1/acl/binding-rules", (*api.ACL).BindingRuleDelete}
)

const (
	uuidLength        = 36
	anonymousAccessor = "00000000-0000-0000-0000-000000000002"
)

// resolve returns the whole ID of the one entry whose ID starts with id or, if id is empty, that is called name.
func (k kind) resolve(c *command.Call, id, name string) (string, error) {
	noun := strings.ToLower(k.noun)
	switch {
	case len(id) == uuidLength:
		return id, nil
	case name != "" && k.noun == methods.noun: // An auth method's name is its ID.
		return name, nil
	case id == "anonymous" && k.noun == tokens.noun:
		return anonymousAccessor, nil
	case id == "" && name == "":
		return "", fmt.Errorf("say which %s: see -help", noun)
	}
	var entries []struct{ ID, AccessorID, Name string }
	if _, err := c.API.Raw().Query(k.list, &entries, c.Query()); err != nil {
		return "", command.Failf("Error determining %s ID: %v", noun, err)
	}
	var matches []string
	for _, entry := range entries {
		whole := entry.ID + entry.AccessorID // An entry has only one of the two.
		if strings.HasPrefix(whole, id) && (id != "" || strings.EqualFold(entry.Name, name)) {
			matches = append(matches, whole)
		}
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case id == "" && len(matches) == 0:
		return "", command.Failf("Error determining %s ID: No such %s with name %s", noun, noun, name)
	}
	return "", command.Failf("Error determining %s ID: %d match, so give the whole ID", noun, len(matches))
}

// A selector holds the flags that pick one entry.
type selector struct {
	kind     kind
	id, name string
}

func (k kind) declareSelector(f *command.Flags) *selector {
	pick := &selector{kind: k}
	if k.noun == tokens.noun {
		f.StringVar(&pick.id, "accessor-id", "", "The token's accessor `ID`, or enough of its start to be unique")
		f.StringVar(&pick.id, "id", "", "The old name of -accessor-id")
		return pick
	}
	if k.noun != methods.noun {
		f.StringVar(&pick.id, "id", "", "Its `ID`, or enough of the start to be unique")
	}
	if k.noun != bindings.noun {
		f.StringVar(&pick.name, "name", "", "Its name")
	}
	return pick
}

func (p *selector) resolve(c *command.Call) (string, error) { return p.kind.resolve(c, p.id, p.name) }

// read decodes the chosen entry into entry.
func (p *selector) read(c *command.Call, entry any) error {
	id, err := p.resolve(c)
	if err != nil {
		return err
	}
	if _, err := c.API.Raw().Query(p.kind.path+"/"+id, entry, c.Query()); err != nil {
		return command.Failf("Error reading %s: %v", strings.ToLower(p.kind.noun), err)
	}
	return nil
}

func (k kind) withArticle() string {
	if k.noun == methods.noun {
		return "an " + strings.ToLower(k.noun)
	}
	return "a " + strings.ToLower(k.noun)
}

func (k kind) deleteCommand(example string) *command.Command {
	return &command.Command{
		Name:     "delete",
		Summary:  "Delete " + k.withArticle(),
		Examples: []string{example},
		Reach:    command.Cluster,
		Setup: func(f *command.Flags) command.Action {
			pick := k.declareSelector(f)
			return func(c *command.Call) error {
				id, err := pick.resolve(c)
				if err != nil {
					return err
				}
				if _, err := k.remove(c.API.ACL(), id, nil); err != nil {
					return command.Failf("Error deleting %s: %v", strings.ToLower(k.noun), err)
				}
				c.Printf("%s %q deleted successfully\n", k.noun, id)
				return nil
			}
		},
	}
}

// readCommand prints the chosen entry.
func readCommand[T any](k kind, example string, show func(*fieldPrinter, *T)) *command.Command {
	return &command.Command{
		Name:     "read",
		Summary:  "Print " + k.withArticle(),
		Examples: []string{example},
		Reach:    command.Cluster,
		Setup: func(f *command.Flags) command.Action {
			pick := k.declareSelector(f)
			out := declareOutput(f)
			return func(c *command.Call) error {
				entry := new(T)
				if err := pick.read(c, entry); err != nil {
					return err
				}
				return printOne(c, out, entry, show)
			}
		},
	}
}

// listCommand prints every entry. Its JSON has the fields of T.
func listCommand[T any](k kind, summary string, show func(s *fieldPrinter, position int, entry *T)) *command.Command {
	return &command.Command{
		Name:     "list",
		Summary:  summary,
		Examples: []string{"", "-format=json"},
		Reach:    command.Cluster,
		Setup: func(f *command.Flags) command.Action {
			out := declareOutput(f)
			return func(c *command.Call) error {
				var entries []*T
				if _, err := c.API.Raw().Query(k.list, &entries, c.Query()); err != nil {
					return command.Failf("Failed to retrieve the %s list: %v", strings.ToLower(k.noun), err)
				}
				return printOne(c, out, entries, func(s *fieldPrinter, entries []*T) {
					for i, entry := range entries {
						show(s, i, entry)
					}
				})
			}
		},
	}
}

// editCommands returns the create and update commands of a kind, with the examples create and update. declare declares their
// flags, and returns the function that puts the given ones into an entry.
func editCommands[T any](k kind, create, update string, show func(*fieldPrinter, *T), declare func(*command.Flags) func(*command.Call, *T) error) []*command.Command {
	edit := func(name, summary, example string) *command.Command {
		return &command.Command{
			Name:     name,
			Summary:  summary,
			Examples: []string{example},
			Reach:    command.Cluster,
			Setup: func(f *command.Flags) command.Action {
				var pick *selector
				if name == "update" {
					pick = k.declareSelector(f)
				}
				fill := declare(f)
				out := declareOutput(f)
				return func(c *command.Call) error {
					entry := new(T)
					saved := new(T)
					path := k.path
					if pick != nil {
						id, err := pick.resolve(c)
						if err == nil {
							err = pick.read(c, entry)
						}
						if err != nil {
							return err
						}
						path += "/" + id
					}
					if err := fill(c, entry); err != nil {
						return err
					}
					if _, err := c.API.Raw().Write(path, entry, saved, nil); err != nil {
						return command.Failf("Failed to %s it: %v", name, err)
					}
					return printOne(c, out, saved, show)
				}
			},
		}
	}
	return []*command.Command{edit("create", "Create one", create), edit("update", "Change what the options mention", update)}
}

// textFlags declares string flags, each given as a name and its usage. It returns a function that copies the flags that were
// given into fields, which are in the same order.
func textFlags(f *command.Flags, flags ...[2]string) func(fields ...*string) {
	values := make([]*string, len(flags))
	for i, flag := range flags {
		values[i] = f.String(flag[0], "", flag[1])
	}
	return func(fields ...*string) {
		for i, flag := range flags {
			if f.Given(flag[0]) {
				*fields[i] = *values[i]
			}
		}
	}
}
