package workbench

import (
	"errors"
	"fmt"

	"muster/internal/acl"
	"muster/internal/cli/command"
	"muster/internal/hcltree"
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

// parsePolicy can tell the dialect, since no rule is valid both for Consul and for Nomad.
func parsePolicy(path, text string, dialect acl.Dialect) (*acl.Policy, error) {
	source := acl.Source{Kind: "policy", Name: path}
	if dialect != "" {
		policy, err := acl.Parse(source, dialect, text)
		return policy, inFile(path, err)
	}
	policy, err := acl.Parse(source, acl.Consul, text)
	if err == nil {
		return policy, nil
	}
	policy, other := acl.Parse(source, acl.Nomad, text)
	if other == nil {
		return policy, nil
	} else if lineOf(other) < lineOf(err) || other.Error() == err.Error() {
		return nil, inFile(path, err)
	} else if lineOf(other) > lineOf(err) {
		return nil, inFile(path, other)
	}
	return nil, fmt.Errorf("%s: read as Consul's rules, %w\n%[1]s: read as Nomad's rules, %[3]w", path, err, other)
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
