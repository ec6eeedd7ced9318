package workbench

import (
	"cmp"
	"errors"
	"path/filepath"

	"muster/internal/acl"
	"muster/internal/lib/hcltree"
)

// A testCase is one `test "NAME" { ... }` block: whose rights to look at, and what must hold of them.
type testCase struct {
	name string
	line int
	selection
	given      map[acl.Resource]string
	assertions []assertion
}

type assertion struct {
	line  int
	text  string
	allow bool
	question
}

// parseSuite reads a file of tests, whose policy files are relative to dir.
func parseSuite(text, dir string) (cases []testCase, _ error) {
	tree, err := hcltree.Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	for _, field := range tree.Fields {
		named, err := field.Value.Members()
		if hcltree.Fold(field.Name) != "test" || err != nil || len(named) == 0 {
			return nil, hcltree.Errorf(field.Line, `expected a block like test "NAME" { ... }`)
		}
		for _, member := range named {
			bodies, err := member.Value.Objects()
			if err != nil || len(bodies) == 0 {
				return nil, hcltree.Errorf(member.Line, `a test needs a name and a block: test "NAME" { ... }`)
			}
			for _, body := range bodies {
				t := testCase{name: member.Name, line: member.Line}
				if err := t.read(body, dir); err != nil {
					return nil, err
				}
				cases = append(cases, t)
			}
		}
	}
	if cases == nil {
		return nil, errors.New("it holds no test")
	}
	return cases, nil
}

func (t *testCase) read(body *hcltree.Value, dir string) error {
	var block struct {
		Policies      []string `key:"policies,policy"`
		PolicyNames   []string `key:"policy_names"`
		Accessor      string
		Dialect       string
		DefaultPolicy string `key:"default_policy"`
		On            map[string]string
		Allow, Deny   []hcltree.Value
	}
	var unknown error
	err := hcltree.Decoder{Unknown: func(_ string, member hcltree.Field, known []string) {
		unknown = cmp.Or(unknown, hcltree.Errorf(member.Line, "unknown key %.64q; did you mean %q?", member.Name, hcltree.Nearest(member.Name, known)))
	}}.Decode(body, &block)
	err = cmp.Or(unknown, err)
	if err != nil {
		return err
	}
	t.names = block.PolicyNames
	t.accessor = block.Accessor
	for _, path := range block.Policies {
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		t.files = append(t.files, path)
	}
	t.given, err = namesByResource(block.On)
	if err != nil {
		return hcltree.Errorf(t.line, "on: %v", err)
	}
	if block.Dialect != "" {
		if err := t.setDialect(block.Dialect); err != nil {
			return hcltree.Errorf(t.line, "dialect must be consul, legacy or nomad")
		}
	}
	if block.DefaultPolicy != "" {
		if err := t.setDefault(block.DefaultPolicy); err != nil {
			return hcltree.Errorf(t.line, "default_policy must be allow or deny")
		}
	}
	switch {
	case len(t.files)+len(t.names) == 0 && t.accessor == "":
		return hcltree.Errorf(t.line, "the test needs policies, policy_names or an accessor")
	case len(block.Allow)+len(block.Deny) == 0:
		return hcltree.Errorf(t.line, "the test asserts nothing: give it allow or deny")
	}
	for i, item := range append(block.Allow, block.Deny...) {
		q, err := parseSentence(item.Text)
		if item.Kind != hcltree.String {
			return hcltree.Errorf(item.Line, `an assertion is a string, such as "key:read app/port"`)
		}
		if err != nil {
			return hcltree.Errorf(item.Line, "%v", err)
		}
		t.assertions = append(t.assertions, assertion{line: item.Line, text: item.Text, allow: i < len(block.Allow), question: q})
	}
	return nil
}
