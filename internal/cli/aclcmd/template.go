package aclcmd

import (
	"errors"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var templatedPolicyCommand = &command.Command{
	Name: "templated-policy", Summary: "Look at the built-in policy templates",
	Examples: []string{"list", "preview -name=builtin/service -var=name:web"},
	Sub: []*command.Command{{
		Name:     "list",
		Summary:  "List the templates",
		Examples: []string{""},
		Reach:    command.Cluster,
		Setup:    templateList,
	}, {
		Name:     "read",
		Summary:  "Describe a template",
		Examples: []string{"-name=builtin/service -meta"},
		Reach:    command.Cluster,
		Setup:    templateRead,
	}, {
		Name:     "preview",
		Summary:  "Print the policy that a template gives",
		Examples: []string{"-name=builtin/service -var=name:web"},
		Reach:    command.Cluster,
		Setup:    templatePreview,
	}},
}

var errMissingName = errors.New("missing -name")

func templateList(f *command.Flags) command.Action {
	asJSON := f.Format()
	return func(c *command.Call) error {
		templates, _, err := c.API.ACL().TemplatedPolicyList(c.Query())
		if err != nil {
			return command.Failf("Failed to retrieve the templated policies list: %v", err)
		}
		if *asJSON {
			return c.JSON(templates)
		}
		for _, name := range slices.Sorted(maps.Keys(templates)) {
			c.Printf("%s\n", name)
		}
		return nil
	}
}

func templateRead(f *command.Flags) command.Action {
	name := f.String("name", "", "The template's name (required)")
	out := output{json: f.Format(), meta: f.Bool("meta", false, "Print its text and the schema of its variables too")}
	return func(c *command.Call) error {
		if *name == "" {
			return errMissingName
		}
		template, _, err := c.API.ACL().TemplatedPolicyReadByName(*name, c.Query())
		if err != nil {
			return command.Failf("Error reading templated policy %q: %v", *name, err)
		}
		if template == nil {
			return command.Failf("Templated policy not found with name %q", *name)
		}
		return printOne(c, out, template, func(s *fieldPrinter, t *api.ACLTemplatedPolicyResponse) {
			s.field("Name", t.TemplateName)
			s.field("Description", t.Description)
			if t.Schema != "" {
				s.field("Variables", "-var=name:VALUE")
			}
			if s.showMeta {
				s.under("Schema").Text(t.Schema)
				s.under("Raw Template").Text(t.Template)
			}
		})
	}
}

func templatePreview(f *command.Flags) command.Action {
	template := declareTemplate(f, "name")
	out := output{json: f.Format()}
	return func(c *command.Call) error {
		if template.name == "" {
			return errMissingName
		}
		policy, _, err := c.API.ACL().TemplatedPolicyPreview(template.policy(), nil)
		if err != nil {
			return command.Failf("Failed to generate the templated policy preview: %v", err)
		}
		return printOne(c, out, policy, showPolicy)
	}
}
