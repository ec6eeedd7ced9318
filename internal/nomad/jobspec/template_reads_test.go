package jobspec

import (
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
)

func TestTemplateCalls(t *testing.T) {
	for text, want := range map[string]string{
		`plain`:                         "",
		`{{ key "a" }}{{ key "a" }}`:    "key a",
		`{{ "a" | key | toUpper }}`:     "key a,toUpper ",
		`{{ "b" | keyOrDefault "a" }}`:  "keyOrDefault a",
		`{{ key (env "A") }}`:           "key ,env A",
		`{{ (nomadVar "a").password }}`: "nomadVar a",
		`{{/* key "a" */}}{{ $x := 1 }}{{ template "t" }}{{ define "t" }}{{ ls "b" }}{{ end }}`:                   "ls b",
		`{{ if keyExists "a" }}{{ range service "b" }}{{ end }}{{ else }}{{ with secret "c" }}{{ end }}{{ end }}`: "keyExists a,service b,secret c",
		`{{ key "a" `: "",
	} {
		task := &api.Task{Templates: []*api.Template{{EmbeddedTmpl: &text}}}
		var got []string
		for _, call := range TemplateCalls(&api.Job{TaskGroups: []*api.TaskGroup{{Tasks: []*api.Task{task}}}})[task] {
			got = append(got, call.Function+" "+call.Argument)
		}
		if strings.Join(got, ",") != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}
