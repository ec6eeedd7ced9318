package hcltree_test

import (
	"strings"
	"testing"

	"muster/internal/lib/hcltree"
)

func TestADocumentIsCountedBeforeItIsBuilt(t *testing.T) {
	items := strings.Repeat("1,", 1<<19) + "1"
	for text, want := range map[string]string{
		"a = [" + items + "]":    "more than 1048576 tokens",
		`{"a": [` + items + `]}`: "more than 524288 values",
	} {
		if _, err := hcltree.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20s: got %v, want %s", text, err, want)
		}
	}
	if _, err := hcltree.Parse([]byte(`{"a": "\"` + items + `"}`)); err != nil {
		t.Errorf("commas in a string: %v", err)
	}
}
