package entry

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestEachKindHasABodyOfItsOwn(t *testing.T) {
	owners := map[string]Kind{}
	for _, spec := range kindsInOrder() {
		e := &Entry{Header: Header{Kind: spec.name, Name: "name"}}
		spec.initBody(e)
		var bodies []string
		for field, value := range reflect.ValueOf(*e).Fields() {
			if !field.Anonymous && !value.IsZero() {
				bodies = append(bodies, field.Name)
			}
		}
		if len(bodies) != 1 || owners[bodies[0]] != "" {
			t.Fatalf("%s sets the fields %v, and the other kinds have %v", spec.name, bodies, owners)
		}
		owners[bodies[0]] = spec.name

		document, err := json.Marshal(e)
		if want := fmt.Sprintf(`{"Kind":%q,"Name":"name"`, spec.name); err != nil || !strings.HasPrefix(string(document), want) {
			t.Errorf("the document of %s is %s (%v), want it to start with %s", spec.name, document, err, want)
		}
	}
	if fields := reflect.TypeFor[Entry]().NumField() - len([]string{"Header", "status"}); len(owners) != fields {
		t.Errorf("Entry has %d bodies, and the kinds use %v", fields, owners)
	}
}

func TestAnUnknownKindIsRefusedWithTheKnownOnes(t *testing.T) {
	const want = `invalid config entry kind: "nonsense" is none of service-defaults, proxy-defaults, mesh, service-intentions, service-router,`
	if _, err := ParseKind("nonsense"); err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}
