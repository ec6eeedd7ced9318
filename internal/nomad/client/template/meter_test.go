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

func TestWhatATemplateBuildsIsBounded(t *testing.T) {
	const big = `{{ $big := sprig_repeat 1000000 "x\n" }}`
	grow := func(start, step string) string {
		return "{{ $a := " + start + " }}{{ range loop 60 }}{{ $a = " + step + " }}{{ end }}"
	}
	for _, source := range []string{
		grow(`"x"`, "print $a $a"), grow(`"\\"`, "$a | toJSON"), grow("1", "sprig_list $a $a"), grow("sprig_list 1", "sprig_concat $a $a"),
		grow(`"1"`, `(sprig_toDate "1" "11").Format $a`), grow("sprig_list", "sprig_append $a $a") + "{{ $a }}",
		`{{ define "a" }}{{ . }}{{ . }}{{ end }}` + grow(`"x"`, `executeTemplate "a" $a`),
		`{{ define "a" }}{{ executeTemplate "a" }}{{ end }}{{ template "a" }}`,
		`{{ $d := sprig_dict }}{{ $_ := sprig_set $d "a" $d }}{{ eq $d $d }}`, `{{ scratch.MapSet "a" "b" 1 }}{{ scratch.MapSet "a" "b" (scratch.Get "a") }}{{ scratch }}`,
		`{{ scratch.MapSet "a" "b" 1 }}{{ scratch.MapSet "a" "b" (scratch.Get "a") }}{{ range scratch }}{{ end }}`, `{{ sprig_dict (sprig_repeat 1000000 "/") 1 | explodeMap }}`,
		`{{ sprig_repeat 100000000000 "x" }}`, `{{ "x" | indent 100000000000 }}`, `{{ sprig_nindent 100000000000 "" }}`, `{{ 100000000000 | sprig_until }}`,
		`{{ sprig_seq 1 100000000000 }}`, `{{ sprig_untilStep 0 9223372036854775807 9223372036854775800 }}`,
		`{{ printf "%999999d" (sprig_until 100000) }}`, `{{ printf (sprig_repeat 100000 "%[1]*[1]d") 999999 }}`, `{{ sockaddr "range 100000000000 }}x{{ end" }}`,
		big + `{{ printf (sprig_repeat 100000 "%[1]s") $big }}`, big + `{{ replaceAll "x" $big $big }}`, big + `{{ $big | regexReplaceAll "" $big }}`,
		big + `{{ sprig_regexReplaceAll "(?s).*" $big (sprig_repeat 100000 "$0") }}`, big + `{{ sprig_join $big (sprig_until 100000) }}`,
		big + `{{ sprig_wrapWith 1 $big $big }}`, big + `{{ sprig_repeat 8 $big | sprig_split "" }}`, big + "{{ print" + strings.Repeat(" $big", 10000) + " }}",
		big + `{{ range loop 100000 }}{{ $big }}{{ end }}`,
	} {
		if _, err := execute(t, source); !errors.Is(err, errLimit) {
			t.Errorf("%.200s: %v", source, err)
		}
	}
}

func TestLargeTemplatesStayWithinTheLimits(t *testing.T) {
	for source, want := range map[string]string{
		`{{ $s := "" }}{{ range loop 3000 }}{{ $s = printf "%s,10.0.0.1:%05d" $s . }}{{ end }}{{ len $s }}`:                               "45000",
		`{{ $l := sprig_list }}{{ range loop 3000 }}{{ $l = sprig_append $l . }}{{ end }}{{ sprig_join "," $l | split "," | len }}`:       "3000",
		`{{ range loop 20000 }}{{ scratch.MapSet "m" (print .) . }}{{ $_ := scratch.Get "m" }}{{ end }}{{ len (scratch.MapValues "m") }}`: "20000",
		`{{ sprig_repeat 100000 "some line\n" | indent 4 | replaceAll "some" "another" | regexReplaceAll "(l)ine" "${1}ane" | len }}`:     "1700000",
		`{{ sprig_round 1.25 1 0.5 }} {{ sprig_seq 3 }} {{ sprig_untilStep 0 9000000000 4000000000 }} {{ printf "%*d" 3 1 }}`:             "1.3 1 2 3 [0 4000000000 8000000000]   1",
	} {
		if got, err := execute(t, source); got != want || err != nil {
			t.Errorf("%s = %q, %v; want %q", source, got, err, want)
		}
	}
}

func TestMeteringKeepsAnErrorsLine(t *testing.T) {
	for _, action := range []string{`"x" | parseInt`, `parseInt "x"`, `.a.b | len`} {
		_, err := execute(t, "{{ print\n1 }}\n{{ "+action+" }}")
		if err == nil || !strings.Contains(err.Error(), ":3:") || strings.Contains(err.Error(), "muster") {
			t.Errorf("%s: %v", action, err)
		}
	}
	if _, err := execute(t, "{{ musterArgument 1 }}"); err == nil {
		t.Error("a template called the budget")
	}
}

func FuzzMeteringKeepsTheOutput(f *testing.F) {
	for _, source := range []string{
		"a {{ range 2 }} b {{ end }} c", "{{ range 2 }}{{ end }}", "{{ range 2 -}}\r\n b \n{{- end }}", "{{ range 2 }} \n{{- . }}{{ end }}",
		"{{ range 2 }}{{/* c */}} {{- . }}{{ end }}", "{{ range 2 }} {{/* c */ -}} x{{ end }}", "{{ range 2 }} {{- /* c */}} x{{ end }}",
		`{{ define "a" }} {{ range 0 }}{{ else }} {{ range 2 }}{ {{ end }}{{ end }}{{ end }}{{ template "a" }}`,
		`{{ define "a" }} {{ end }}{{ block "a" 1 }} x{{ end }}`, "{{ with 1 }}{{ if 0 }}{{ else if 1 }}{{ range 2 }}x{{ end }}{{ end }}{{ end }}",
		"{{ $a := print \"}}\" `\"}}\n` '\"' -}} {{ $a | printf \"%q %v\" 1.5\n| len }}{{ ($a = 2) }}{{ $a }}", "{{ and 0 (index 1 1) }}{{ print nil print }}{{ .x.y }}{{ (.).x }}",
		`{{ define "a" }}{{ . }}{{ end }}{{ template "a" 1 | eq 1 }}{{ range $i := len "ab"}}{{ with $j := $i }}{{ $j }}{{ else with 3 }}{{.}}{{ end }}{{ end }}`,
	} {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		run := func(source string) (string, error) {
			var out strings.Builder
			spending := &budget{ctx: t.Context(), work: maxWork - 1000*minCost}
			parsed, err := text.New("").Funcs(spending.functions()).Parse(source)
			if err == nil {
				err = parsed.Execute(&out, nil)
			}
			return out.String(), err
		}
		got, err := run(metered(source, "", ""))
		if errors.Is(err, errLimit) || strings.Contains(source, "muster") {
			return
		}
		if want, plainErr := run(source); got != want || (err == nil) != (plainErr == nil) {
			t.Errorf("%q gives %q, %v; want %q, %v", metered(source, "", ""), got, err, want, plainErr)
		}
	})
}
