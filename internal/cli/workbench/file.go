package workbench

import (
	"errors"
	"fmt"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/cli/command"
	"muster/internal/lib/hcltree"
)

// readFile returns the text of a file or, for "-", of standard input.
func readFile(c *command.Call, path string) (string, error) {
	if path == "-" {
		return c.Document(path)
	}
	return c.Document("@" + path)
}

func readPolicy(c *command.Call, path string, dialect acl.Dialect) (*acl.Policy, error) {
	text, err := readFile(c, path)
	if err != nil {
		return nil, err
	}
	return parsePolicy(path, text, dialect)
}

// parsePolicy reads the text as a policy of whichever API takes it, unless a dialect is given.
// Where both take it, it means the same in both, and counts as of the API whose rule comes first.
func parsePolicy(path, text string, dialect acl.Dialect) (*acl.Policy, error) {
	source := acl.Source{Kind: acl.PolicyKind, Name: path}
	if dialect != "" {
		policy, err := acl.Parse(source, dialect, text)
		return policy, inFile(path, err)
	}
	consul, notConsul := acl.Parse(source, acl.Consul, text)
	nomad, notNomad := acl.Parse(source, acl.Nomad, text)
	beginsAsNomad := notNomad == nil && len(nomad.Rules) > 0 && nomad.Rules[0].Resource.IsNomad()
	switch {
	case notConsul == nil && !beginsAsNomad:
		return consul, nil
	case notNomad == nil:
		return nomad, nil
	case lineOf(notNomad) < lineOf(notConsul), notNomad.Error() == notConsul.Error():
		return nil, inFile(path, notConsul)
	case lineOf(notNomad) > lineOf(notConsul):
		return nil, inFile(path, notNomad)
	}
	return nil, fmt.Errorf("%s: read as Consul's rules, %w\n%[1]s: read as Nomad's rules, %[3]w", path, notConsul, notNomad)
}

// parseInPlaceOf reads the text of a file as the live policy would have to take it.
func parseInPlaceOf(live identity.RuleSource, path, text string) (*acl.Policy, error) {
	live.Name, live.Rules = path, text
	policy, err := live.Parse()
	return policy, inFile(path, err)
}

func lineOf(err error) int {
	if fault, ok := errors.AsType[*hcltree.Error](err); ok {
		return fault.Line
	}
	return 0
}

func inFile(path string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
