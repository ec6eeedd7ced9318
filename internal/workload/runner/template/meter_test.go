package template

import (
	"errors"
	"strings"
	"testing"
	text "text/template"

	"github.com/hashicorp/nomad/api"
)

func execute(t *testing.T, source string) (string, error) {
	block := &api.Template{}
	block.Canonicalize()
	output, err := (&execution{set: &Set{}}).run(t.Context(), &file{Template: block, text: source})
	return string(output), err
}

func TestARunawayTemplateIsStopped(t *testing.T) {
	unused := "{{ if false }}" + strings.Repeat("x", 1<<16) + "{{ end }}"
	for _, source := range []string{
		"{{ range 100000000000 }}" + unused + "{{ end }}",
		"{{ range loop 1000 }}{{ range loop 1000 }}" + unused + "{{ end }}{{ end }}",
		`{{ define "a" }}` + unused + `{{ if lt . 60 }}{{ template "a" add . 1 }}{{ template "a" add . 1 }}{{ end }}{{ end }}{{ template "a" 0 }}`,
	} {
		if _, err := execute(t, source); !errors.Is(err, errTooLong) {
			t.Errorf("%.40s: %v", source, err)
		}
	}
}

func FuzzMeteringKeepsTheOutput(f *testing.F) {
	for _, source := range []string{
		"a {{ range 2 }} b {{ end }} c", "{{ range 2 }}{{ end }}", "{{ range 2 -}}\r\n b \n{{- end }}", "{{ range 2 }} \n{{- . }}{{ end }}",
		"{{ range 2 }}{{/* c */}} {{- . }}{{ end }}", "{{ range 2 }} {{/* c */ -}} x{{ end }}", "{{ range 2 }} {{- /* c */}} x{{ end }}",
		`{{ define "a" }} {{ range 0 }}{{ else }} {{ range 2 }}{ {{ end }}{{ end }}{{ end }}{{ template "a" }}`,
		`{{ define "a" }} {{ end }}{{ block "a" 1 }} x{{ end }}`, "{{ with 1 }}{{ if 0 }}{{ else if 1 }}{{ range 2 }}x{{ end }}{{ end }}{{ end }}",
	} {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		run := func(source string) (string, error) {
			var out strings.Builder
			passes := 0
			parsed, err := text.New("").Funcs(text.FuncMap{meterName: func(int) (string, error) {
				if passes++; passes > 1000 {
					return "", errTooLong
				}
				return "", nil
			}}).Parse(source)
			if err == nil {
				err = parsed.Execute(&out, nil)
			}
			return out.String(), err
		}
		got, err := run(metered(source, "", ""))
		if errors.Is(err, errTooLong) {
			return
		}
		if want, plainErr := run(source); got != want || (err == nil) != (plainErr == nil) {
			t.Errorf("%q gives %q, %v; want %q, %v", metered(source, "", ""), got, err, want, plainErr)
		}
	})
}
