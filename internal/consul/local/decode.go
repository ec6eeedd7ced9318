package local

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/hcltree"
)

// decode reads a definition as a config file would give it, but only warns of most unknown keys.
func decode(req *route.Request, definition any) error {
	var body json.RawMessage
	if err := req.Decode(&body); err != nil {
		return err
	}
	if !bytes.HasPrefix(body, []byte("{")) {
		return wire.BadRequest("Request decode failed: the body must be a JSON object")
	}
	var skipped []string
	var misplaced error
	decoder := hcltree.Decoder{Nanoseconds: true, Unknown: func(path string, member hcltree.Field, _ []string) {
		switch key := hcltree.Fold(member.Name); {
		case member.Value.IsZero() || slices.Contains(readOnlyKeys, key):
		case key == "definition": // the check would be taken for an empty one, and dropped
			misplaced = fmt.Errorf("%.200s is the catalog's form: an agent takes HTTP, TTL and the rest at the top of a check", path)
		case len(skipped) < maxWarnings:
			skipped = append(skipped, fmt.Sprintf("%.64q", path))
		}
	}}
	tree, err := hcltree.Parse(body)
	if err == nil {
		err = hcltree.CheckRepeats(tree)
	}
	if err == nil {
		err = decoder.Decode(tree, definition)
	}
	if err := cmp.Or(err, misplaced); err != nil {
		return wire.BadRequest("Request decode failed: %v", err)
	}
	if skipped != nil {
		req.Warn("unknown fields have no effect: " + strings.Join(skipped, ", "))
	}
	return nil
}

// readOnlyKeys are the folded keys of a reply that a client may send back unchanged. They are ignored without a warning.
var readOnlyKeys = []string{"contenthash", "datacenter", "createindex", "modifyindex"}
