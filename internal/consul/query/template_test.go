package query

import (
	"strings"
	"testing"
)

// A template that was accepted renders for every name, and text without a placeholder stays as it is.
func FuzzRender(f *testing.F) {
	f.Add("${match(1)}-${name.suffix}", "^(.)", "geo-web")
	f.Add("${name.full", "(", "${name.full}")
	f.Add("plain", "", "\xff")
	f.Fuzz(func(t *testing.T, text, expression, name string) {
		q := &Query{Template: Template{Type: PrefixMatch, Regexp: expression}, Service: Selector{Service: text}}
		if q.validate() != nil {
			return
		}
		filled, err := q.render(name, len(name)/2)
		if err != nil || q.Service.Service != text || !strings.Contains(text, "${") && filled.Service.Service != text {
			t.Errorf("%q for %q gives %+v, %v", text, name, filled, err)
		}
	})
}
