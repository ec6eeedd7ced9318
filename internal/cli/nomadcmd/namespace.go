package nomadcmd

import (
	"net/http"
	"net/url"
	"os"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var namespaceCommand = &command.Command{
	Name:    "namespace",
	Summary: "Manage namespaces",
	Sub: []*command.Command{
		{
			Name:     "apply",
			Args:     "NAME_OR_FILE",
			Summary:  "Create or change a namespace",
			Help:     "A file, or - for standard input, is HCL or JSON, and replaces the namespace whole.",
			Examples: []string{`-description "before production" staging`},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, applyNamespace),
		},
		{
			Name:     "list",
			Summary:  "List namespaces",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup:    sharedOnly(formats, func(c *call) error { return namespaceView.list(c, c.api.Namespaces().List) }),
		},
		{
			Name:     "status",
			Args:     "NAMESPACE",
			Summary:  "Describe a namespace",
			Examples: []string{"staging"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				n, err := c.namespace()
				return show(c, n, err, func(c *call, n *api.Namespace) {
					can := value(n.Capabilities)
					c.fields(
						"Name", n.Name,
						"Description", n.Description,
						"EnabledDrivers", can.EnabledTaskDrivers,
						"DisabledDrivers", can.DisabledTaskDrivers,
						"EnabledNetworkModes", can.EnabledNetworkModes,
						"DisabledNetworkModes", can.DisabledNetworkModes,
					)
					c.section("Metadata", n.Meta)
				})
			}),
		},
		{
			Name:     "inspect",
			Args:     "NAMESPACE",
			Summary:  "Print a namespace as JSON",
			Examples: []string{"staging"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				n, err := c.namespace()
				if err != nil {
					return err
				}
				return c.format(n)
			}),
		},
		{
			Name:     "delete",
			Args:     "NAMESPACE",
			Summary:  "Delete a namespace that nothing uses",
			Examples: []string{"staging"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(noShared, func(c *call) error {
				_, err := c.api.Namespaces().Delete(url.PathEscape(c.Arg(0)), nil)
				return c.printSuccess(err, "Successfully deleted namespace %q!", c.Arg(0))
			}),
		},
	},
}

var namespaceView = view[*api.Namespace]{
	empty:  "No namespaces found",
	header: "Name|Description",
	row:    func(n *api.Namespace) row { return row{n.Name, n.Description} },
}

func (c *call) namespace() (*api.Namespace, error) {
	name := func(n *api.Namespace) string { return n.Name }
	return search[*api.Namespace]{noun: "namespace", view: namespaceView, id: name, fetch: c.api.Namespaces().List}.find(c, c.Arg(0))
}

func applyNamespace(f *command.Flags) action {
	description := f.String("description", "", "Some `text` about the namespace")
	asJSON := f.Bool("json", false, "The argument is a file")
	return func(c *call) (err error) {
		n := api.Namespace{Name: c.Arg(0)}
		file, statErr := os.Stat(c.Arg(0))
		if c.Arg(0) == "-" || *asJSON || statErr == nil && !file.IsDir() {
			n, err = readSpec[api.Namespace](c, c.Arg(0))
		} else if existing, _, readErr := c.api.Namespaces().Info(url.PathEscape(n.Name), nil); readErr == nil {
			n = *existing
		} else if statusOf(readErr) != http.StatusNotFound {
			err = readErr
		}
		if err != nil {
			return err
		}
		if f.Given("description") {
			n.Description = *description
		}
		_, err = c.api.Namespaces().Register(&n, nil)
		return c.printSuccess(err, "Successfully applied namespace %q!", n.Name)
	}
}
