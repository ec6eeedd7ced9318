package command

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxInput bounds what a command reads into memory. The largest real input
// is the export of a whole key-value store.
const maxInput = 1 << 30

// Data returns the bytes that an argument stands for: standard input for "-",
// a file's contents for "@FILE", and otherwise the argument itself.
func (t Terminal) Data(arg string) ([]byte, error) {
	source := t.Stdin
	if path, ok := strings.CutPrefix(arg, "@"); ok {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	} else if arg != "-" {
		return []byte(arg), nil
	}
	data, err := io.ReadAll(io.LimitReader(source, maxInput+1))
	if len(data) > maxInput {
		return nil, fmt.Errorf("read %s: larger than %d bytes", arg, maxInput)
	}
	return data, err
}

// Document is Data for text, which an editor may have saved with a byte-order mark.
func (t Terminal) Document(arg string) (string, error) {
	data, err := t.Data(arg)
	if err != nil {
		return "", err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return string(data), err
}
