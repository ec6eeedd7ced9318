package filter

import "testing"

func TestWhatIsNotKnownMayGoEitherWay(t *testing.T) {
	type row struct{ Meta map[string]string }
	known := func(path []string) bool { return path[len(path)-1] != "rack" }
	for text, want := range map[string]bool{
		``:                                         true,
		`Meta.zone == "a"`:                         true,
		`Meta.zone == "b"`:                         false,
		`Meta.rack == "1"`:                         true,
		`not Meta.rack == "1"`:                     true,
		`Meta.rack == "1" and Meta.zone == "b"`:    false,
		`Meta.rack == "1" or Meta.zone == "b"`:     true,
		`not (Meta.rack == "1" or "zone" in Meta)`: false,
		`"rack" in Meta`:                           true,
		`"shelf" in Meta`:                          false,
	} {
		possible, err := Possible[row](text, known)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got := possible(row{map[string]string{"zone": "a"}}); got != want {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
}
