// Package volumespec reads and checks Nomad's volume specifications.
package volumespec

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/hcltree"
)

// A Spec is one volume. The field for its type is set.
type Spec struct {
	Host *api.HostVolume
}

// Parse reads the HCL or JSON of the named file.
func Parse(name string, source []byte) (Spec, error) {
	spec, err := parse(source)
	if err != nil {
		return Spec{}, fmt.Errorf("%s: %w", name, err)
	}
	return spec, nil
}

func parse(source []byte) (spec Spec, _ error) {
	tree, err := hcltree.Parse(source)
	if err != nil {
		return spec, err
	}
	var head struct{ Type string }
	if err := cmp.Or(hcltree.CheckRepeats(tree), hcltree.Decoder{}.Decode(tree, &head)); err != nil {
		return spec, err
	}
	switch head.Type {
	case "host":
		spec.Host, err = parseHost(tree)
	case "":
		err = hcltree.Errorf(1, `type is missing: add type = "host"`)
	default:
		err = hcltree.Errorf(lineOf(tree, "type"), `type must be "host", not %.32q`, head.Type)
	}
	return spec, err
}

// decode fills the struct that target points to, and refuses a key that it lacks.
func decode(tree *hcltree.Value, target any) error {
	var unknown error
	decoder := hcltree.Decoder{Unknown: func(_ string, member hcltree.Field, known []string) {
		unknown = cmp.Or(unknown, hcltree.Errorf(member.Line, "unknown key %.64q; did you mean %q?", member.Name, hcltree.Nearest(member.Name, known)))
	}}
	err := decoder.Decode(tree, target)
	return cmp.Or(err, unknown)
}

// lineOf returns the line of a top-level key, or 1 if it is absent.
func lineOf(tree *hcltree.Value, key string) int {
	if i := slices.IndexFunc(tree.Fields, func(f hcltree.Field) bool { return hcltree.Fold(f.Name) == hcltree.Fold(key) }); i >= 0 {
		return tree.Fields[i].Line
	}
	return 1
}
