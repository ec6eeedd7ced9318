// Package volumespec reads and checks Nomad's volume specifications.
package volumespec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/hcltree"
)

// A Spec is one volume. The field for its type is set.
type Spec struct {
	Host     *api.HostVolume
	CSI      *api.CSIVolume
	Warnings []string
}

// Parse reads the HCL or JSON of the named file.
func Parse(name string, source []byte) (Spec, error) {
	spec, err := parse(source)
	if err != nil {
		return Spec{}, fmt.Errorf("%s: %w", name, err)
	}
	return spec, nil
}

func parse(source []byte) (Spec, error) {
	tree, err := hcltree.Parse(source)
	if err != nil {
		return Spec{}, err
	}
	var head struct{ Type string }
	if err := cmp.Or(hcltree.CheckRepeats(tree), hcltree.Decoder{}.Decode(tree, &head)); err != nil {
		return Spec{}, err
	}
	var file interface{ spec() (Spec, error) }
	switch strings.ToLower(head.Type) {
	case "host":
		file = new(hostFile)
	case "csi":
		file = new(csiFile)
	case "":
		return Spec{}, hcltree.Errorf(1, `type is missing: add type = "csi" or type = "host"`)
	default:
		return Spec{}, hcltree.Errorf(lineOf(tree, "type"), `type must be "csi" or "host", not %.32q`, head.Type)
	}
	if err := decode(tree, file); err != nil {
		return Spec{}, err
	}
	spec, err := file.spec()
	if f, ok := errors.AsType[*fault](err); ok {
		return Spec{}, hcltree.Errorf(lineOf(tree, f.key), "%v", f)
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
