package identity

import (
	"reflect"
	"testing"

	"muster/internal/acl"
)

func TestAnIdentityReadsAsItsTextDoes(t *testing.T) {
	for _, name := range []string{"web", "a_b-1", `odd"name`, "${x}"} {
		source := templateUse{serviceKind, TemplatedPolicy{TemplateName: serviceTemplate, TemplateVariables: Variables{name}}}.source()
		want, wantErr := acl.Parse(source.Source, source.Dialect, source.Rules)
		if got, err := source.Parse(); (err == nil) != (wantErr == nil) || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v; want %+v, %v", name, got, err, want, wantErr)
		}
	}
}
