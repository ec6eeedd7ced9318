package nomadcmd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var varCommand = &command.Command{
	Name:    "var",
	Summary: "Keep encrypted variables for jobs",
	Sub: []*command.Command{
		{
			Name:    "put",
			Args:    "PATH [KEY=VALUE...]",
			Summary: "Create or replace a variable",
			Help: `In place of PATH, or after it, @FILE or - gives the variable in HCL or JSON.
A VALUE of @FILE or - is read from there. Replacing needs -check-index or -force.`,
			Examples: []string{"nomad/jobs/shop user=app password=@db.secret"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, putVariable),
		},
		{
			Name:     "get",
			Args:     "PATH",
			Summary:  "Print a variable",
			Examples: []string{"-item password nomad/jobs/shop"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, getVariable),
		},
		{
			Name:     "list",
			Args:     "[PREFIX]",
			Summary:  "List variables, without their items",
			Examples: []string{"nomad/jobs"},
			Reach:    command.Scheduler,
			Setup:    withFlags(paged, listVariables),
		},
		{
			Name:     "purge",
			Args:     "PATH",
			Summary:  "Delete a variable",
			Examples: []string{"nomad/jobs/shop"},
			Reach:    command.Scheduler,
			Setup: withFlags(noShared, func(f *command.Flags) action {
				index := f.Uint64("check-index", 0, "Delete only if the variable's modify `index` is this")
				return func(c *call) (err error) {
					if err = checkVariablePath(c.Arg(0)); err != nil {
						return err
					}
					if f.Given("check-index") {
						_, err = c.api.Variables().CheckedDelete(c.Arg(0), *index, nil)
					} else {
						_, err = c.api.Variables().Delete(c.Arg(0), nil)
					}
					return c.printSuccess(err, "Successfully purged variable %q!", c.Arg(0))
				}
			}),
		},
		{
			Name:     "init",
			Args:     "[FILE]",
			Summary:  "Write an example variable file, by default spec.nv.hcl",
			Examples: []string{"-out json"},
			Setup: withFlags(noShared, func(f *command.Flags) action {
				form := f.String("out", "hcl", "The file's format, `hcl|json`")
				return func(c *call) error {
					text, ok := map[string]string{
						"hcl":  "path = \"nomad/jobs/example\"\n\nitems {\n  key1 = \"value 1\"\n  key2 = \"value 2\"\n}\n",
						"json": "{\n  \"Path\": \"nomad/jobs/example\",\n  \"Items\": {\"key1\": \"value 1\", \"key2\": \"value 2\"}\n}\n",
					}[*form]
					if !ok {
						return errors.New("-out must be hcl or json")
					}
					path := cmp.Or(c.Arg(0), "spec.nv."+*form)
					err := command.CreateFile(path, []byte(text), 0o600)
					return c.printSuccess(err, "Example variable specification written to %s", path)
				}
			}),
		},
		varLock,
	},
}

// declareOut declares -out and -template. It returns a function that picks the format, and sets the call up to print JSON or
// the template. Unless -out names one, the format is onTerminal on a terminal and JSON otherwise.
func declareOut(f *command.Flags, onTerminal, forms string) func(*call) (string, error) {
	out := f.String("out", "", "The format, `"+forms+"` (default: "+onTerminal+" on a terminal, else json)")
	template := f.String("template", "", "The Go `template` for -out go-template, or @FILE")
	return func(c *call) (form string, err error) {
		form = cmp.Or(*out, "json")
		if _, ok := terminalOf(c.Stdout); ok {
			form = cmp.Or(*out, onTerminal)
		}
		if !slices.Contains(strings.Split(forms, "|"), form) {
			return "", fmt.Errorf("-out must be one of %s", forms)
		}
		if (form == "go-template") != (*template != "") {
			return "", errors.New("-out go-template and -template go together")
		}
		c.json = form == "json"
		c.template, err = c.Document(*template)
		return form, err
	}
}

func printVariable(c *call, form string, v *api.Variable) error {
	return show(c, v, nil, func(c *call, v *api.Variable) {
		switch form {
		case "table":
			c.fields(
				"Namespace", v.Namespace,
				"Path", v.Path,
				"Create Time", nanos(v.CreateTime),
				"Modify Time", nanos(v.ModifyTime),
				"Check Index", v.ModifyIndex,
			)
			c.section("Items", v.Items)
		case "hcl":
			c.Printf("namespace    = %q\npath         = %q\nmodify_index = %d\n\nitems = {\n", v.Namespace, v.Path, v.ModifyIndex)
			for key, item := range sorted(v.Items) {
				// HCL reads what follows "${" by other rules.
				c.Text(strings.ReplaceAll(fmt.Sprintf("  %q = %q", key, item), "${", `\u0024{`))
			}
			c.Printf("}\n")
		}
	})
}

func getVariable(f *command.Flags) action {
	out := declareOut(f, "table", "go-template|hcl|json|none|table")
	item := f.String("item", "", "Print only the value of this `key`, as it is")
	return func(c *call) error {
		form, err := out(c)
		if err := cmp.Or(err, exclusive(f, "item", "out"), checkVariablePath(c.Arg(0))); err != nil {
			return err
		}
		v, _, err := c.api.Variables().Read(c.Arg(0), nil)
		if err != nil {
			return err
		}
		if *item == "" {
			return printVariable(c, form, v)
		}
		text, ok := v.Items[*item]
		if !ok {
			return fmt.Errorf("the variable has no item %q", *item)
		}
		_, err = io.WriteString(c.Stdout, text)
		return err
	}
}

func listVariables(f *command.Flags) action {
	out := declareOut(f, "table", "go-template|json|table|terse")
	return func(c *call) error {
		form, err := out(c)
		if err != nil {
			return err
		}
		c.page.Prefix = c.Arg(0)
		variables := view[*api.VariableMetadata]{
			empty:  "No variables found",
			header: "Namespace|Path|Last Updated",
			row: func(v *api.VariableMetadata) row {
				return row{v.Namespace, v.Path, nanos(v.ModifyTime)}
			},
		}
		if form == "terse" {
			variables = view[*api.VariableMetadata]{row: func(v *api.VariableMetadata) row { return row{v.Path} }}
		}
		return variables.list(c, c.api.Variables().List)
	}
}

func putVariable(f *command.Flags) action {
	out := declareOut(f, "none", "go-template|hcl|json|none|table")
	in := f.String("in", "", "Insist on the format of @FILE or -, `hcl|json`")
	force := f.Bool("force", false, "Replace whatever is there")
	index := f.Uint64("check-index", 0, "Replace only the variable with this modify `index`")
	return func(c *call) error {
		form, err := out(c)
		if err := cmp.Or(err, exclusive(f, "force", "check-index")); err != nil {
			return err
		}
		v, err := readVariable(c, *in)
		if err != nil {
			return err
		}
		if v.Namespace != "" && !f.Given("namespace") {
			c.useNamespace(v.Namespace)
		}
		write := c.api.Variables().CheckedUpdate
		v.Namespace = ""
		if *force {
			write = c.api.Variables().Update
		} else if f.Given("check-index") {
			v.ModifyIndex = *index
		}
		stored, _, err := write(&v, nil)
		if conflict, ok := errors.AsType[api.ErrCASConflict](err); ok {
			return fmt.Errorf("check-and-set conflict: the variable's index is %d, not %d. Give -check-index, or -force to replace it anyway",
				conflict.Conflict.ModifyIndex, conflict.CheckIndex)
		}
		if err != nil {
			return err
		}
		if form == "none" {
			c.Warnf("Wrote variable %q with modify index %d", stored.Path, stored.ModifyIndex)
		}
		return printVariable(c, form, stored)
	}
}

// readVariable builds a variable from the arguments of var put. Its errors do not repeat the arguments, since one may be a secret.
func readVariable(c *call, form string) (v api.Variable, err error) {
	isSpec := func(arg string) bool { return arg == "-" || strings.HasPrefix(arg, "@") }
	args, path := c.Args, ""
	if !isSpec(args[0]) {
		path, args = args[0], args[1:]
	}
	if len(args) > 0 && isSpec(args[0]) {
		text, err := c.Document(args[0])
		if err != nil {
			return v, err
		}
		actual := "hcl"
		if isJSON(text) {
			actual = "json"
		}
		if form != "" && form != actual {
			return v, fmt.Errorf("%s is not in the format that -in names", args[0])
		}
		if v, err = decodeSpec[api.Variable](strings.TrimPrefix(args[0], "@"), text); err != nil {
			return v, err
		}
		args = args[1:]
	}
	if v.Items == nil {
		v.Items = api.VariableItems{}
	}
	for i, pair := range args {
		key, text, ok := strings.Cut(pair, "=")
		if !ok {
			return v, fmt.Errorf("item %d is not KEY=VALUE", i+1)
		}
		data, err := c.Data(text)
		if err != nil {
			return v, fmt.Errorf("item %q: its file or input cannot be read: %w", key, cmp.Or(errors.Unwrap(err), err))
		}
		if !utf8.Valid(data) {
			return v, fmt.Errorf("item %q is not UTF-8 text: encode it, for example in base64", key)
		}
		v.Items[key] = string(data)
	}
	v.Path = cmp.Or(path, v.Path)
	if v.Path == "" {
		return v, errors.New("the variable has no path")
	}
	return v, checkVariablePath(v.Path)
}

// checkVariablePath refuses a path that the official library would cut short or trim, since that does not escape paths.
func checkVariablePath(path string) error {
	if strings.ContainsAny(path, "?#%") {
		return errors.New("a variable's path cannot hold ?, # or %")
	}
	if strings.TrimRight(path, " /") != path || strings.HasPrefix(path, "//") {
		return errors.New("a variable's path cannot have an empty part, or end with a space")
	}
	return nil
}
