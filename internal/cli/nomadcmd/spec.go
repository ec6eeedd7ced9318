package nomadcmd

import (
	"cmp"
	"fmt"

	"muster/internal/lib/hcltree"
)

// decodeSpec reads the HCL or JSON of the named file into a T, and refuses a key that T lacks.
func decodeSpec[T any](name, text string) (spec T, err error) {
	var unknown error
	decoder := hcltree.Decoder{
		Nanoseconds: true,
		Unknown: func(_ string, member hcltree.Field, known []string) {
			unknown = cmp.Or(unknown, hcltree.Errorf(member.Line, "unknown key %q; did you mean %q?", member.Name, hcltree.Nearest(member.Name, known)))
		},
	}
	tree, err := hcltree.Parse([]byte(text))
	if err == nil {
		err = decoder.Decode(tree, &spec)
	}
	err = cmp.Or(err, unknown)
	if err != nil {
		return spec, fmt.Errorf("%s: %w", name, err)
	}
	return spec, nil
}

// readSpec is decodeSpec for a file, or for standard input if path is "-".
func readSpec[T any](c *call, path string) (spec T, err error) {
	text, err := c.file(path)
	if err != nil {
		return spec, err
	}
	return decodeSpec[T](path, text)
}
