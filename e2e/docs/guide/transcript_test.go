package guide

import "testing"

func TestAStepMatchesOnlyWhatTheGuideShows(t *testing.T) {
	for _, c := range []struct {
		shown, output   string
		succeeded, want bool
	}{
		{"", "", true, true},
		{"", "", false, false},
		{"", "127.0.0.1\n", true, false},
		{"…", "anything\n", true, true},
		{"…", "Error\n", false, false},
		{"Denied", "Denied\n", false, true},
		{"Denied", "Not Denied\n", true, false},
		{"a.c", "abc\n", true, false},
		{"s1 … leader\n…", "s1   6a12  leader \n", true, true},
		{"s1 … leader\n…", "s1   6a12  follower\n", true, false},
		{"decision: 01JFX3…", "decision: 01JFX3AAAAAAAAAAAAAAAAAAAB\n", false, true},
		{"decision: 01JFX3…", "decision: none\n", false, false},
	} {
		if got := (step{shown: c.shown}).matches(c.output, c.succeeded); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
