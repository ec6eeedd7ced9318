package jobspec

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
)

var samples = []string{"full", "language", "nightly"}

func parsed(t testing.TB, in Input) *api.Job {
	t.Helper()
	job, err := Parse(in)
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func sample(t testing.TB, name string) *api.Job {
	t.Helper()
	return prepared(t, parsed(t, Input{Source: read(t, name+".nomad.hcl")}))
}

func mustFail(t *testing.T, what string, err error, want string) {
	t.Helper()
	if _, ok := errors.AsType[Faults](err); !ok || !strings.Contains(err.Error(), want) {
		t.Errorf("%s\n got %v\nwant %s", truncate(what, 300), err, want)
	}
}

// Each NAME.json is what `nomad job run -output` 1.11.3 made of NAME.nomad.hcl, less its nulls.
func TestJobFilesAreReadAsNomadReadsThem(t *testing.T) {
	for _, name := range samples {
		want := parsed(t, Input{Source: read(t, name+".json")})
		src := read(t, name+".nomad.hcl")
		windows := append([]byte("\ufeff"), bytes.ReplaceAll(src, []byte("\n"), []byte("\r\n"))...)
		for _, src := range [][]byte{src, windows} {
			if got := parsed(t, Input{Source: src}); !Same(got, want) || !equal(got.Update, want.Update) {
				t.Errorf("%s differs from Nomad's:\n%s", name, outline(Diff(want, got, false)))
			}
		}
		mustBePrepared(t, sample(t, name))
	}
}

func TestAJobStoredByNomadIsReadWithoutItsWrapper(t *testing.T) {
	stored := prepared(t, parsed(t, Input{Source: read(t, "stored-service.json")}))
	stored.TaskGroups[0].Constraints = nil // Nomad adds these to find nodes of its own versions
	if ours := sample(t, "full"); !Same(ours, stored) {
		t.Error(show(Diff(stored, ours, false)))
	}
}

func TestVariables(t *testing.T) {
	env, file := []string{"NOMAD_VAR_a=env", "NOMAD_VAR_other=1", "a=no"}, []File{{"v.hcl", []byte(`a = "file"`)}}
	for _, c := range []struct {
		declaration string
		in          Input
		want        string
	}{
		{`default = "x"`, Input{Env: env}, `"env"`},
		{``, Input{Env: env, VarFiles: file}, `"file"`},
		{``, Input{Env: env, VarFiles: file, Vars: []string{"a=1", "a=b=c"}}, `"b=c"`},
		{``, Input{Vars: []string{"a=[1]", "b=2"}, Lenient: true}, `"[1]"`},
		{`default = 2`, Input{Vars: []string{"a=3"}}, `3`},
		{`default = [2]`, Input{Vars: []string{"a=[1, 3]"}}, `[1,3]`},
		{`type = map(string)`, Input{Vars: []string{"a={ k = 1 }"}}, `{"k":"1"}`},
		{`type = list(number)`, Input{VarFiles: []File{{"v.json", []byte("\ufeff{\"a\": [\"1\"]}")}}}, `[1]`},
		{`type = object({ k = optional(number, 4) })`, Input{Vars: []string{"a={}"}}, `{"k":4}`},
	} {
		c.in.Source = fmt.Appendf(nil, "variable \"a\" { %s }\njob \"x\" {\n meta { a = jsonencode(var.a) }\n}", c.declaration)
		if got := parsed(t, c.in).Meta["a"]; got != c.want {
			t.Errorf("%s with %q: got %s, want %s", c.declaration, c.in.Vars, got, c.want)
		}
	}
	for flag, want := range map[string]string{
		"release=x":      `in.hcl:6: variable "release" is not valid: The release is too short.`,
		"relase=two":     `-var: the job declares no variable "relase"; did you mean "release"?`,
		"count=hunter2":  `-var count: the value for variable "count" does not fit its type: a number is required`,
		"ports={ a = 1 ": `-var ports:1: `,
		"hunter2":        `-var: the form is name=value`,
	} {
		_, err := Parse(Input{Name: "in.hcl", Source: read(t, "language.nomad.hcl"), Vars: []string{flag}})
		if mustFail(t, flag, err, want); strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("the error shows a value: %v", err)
		}
	}
}

func TestMistakesInAFileAreNamed(t *testing.T) {
	job := func(body string) string { return "job \"x\" {\n" + body + "\n}" }
	for src, want := range map[string]string{
		``:                                            `j: the file has no job block`,
		job("") + "\n" + job(""):                      `j:4: a file holds one job, and the first is at line 1`,
		`job {}`:                                      `j:1: a job block takes one label`,
		job(`gruop "a" {}`):                           `j:2: job has no setting or block "gruop"; did you mean "group"?`,
		job(`priority = "high"`):                      `j:2: priority must be a whole number`,
		job(`priority = 1.5`):                         `j:2: priority must be a whole number`,
		job(`update = {}`):                            `j:2: update is a block`,
		job(`type {}`):                                `j:2: type is a setting`,
		job("meta {}\nmeta {}"):                       `j:3: meta is also given at line 2`,
		job(`meta = { a = null }`):                    `j:2: meta must be a map of strings`,
		job(`update { stagger = "5" }`):               `j:2: stagger must be a duration with a unit`,
		job(`type = var.kind`):                        `j:2: var.kind is not declared`,
		job(`type = try(local.a, local.b)`):           `local.b is not declared`,
		job(`type = uper("a")`):                       `Did you mean "upper"?`,
		job(`type = "a`):                              `j:2: `,
		job(`dynamic "group" { for_each = [] }`):      `j:2: a dynamic block needs for_each and one content block`,
		job("constraint {\nregexp = 1\nvalue = 2\n}"): `j:3: regexp stands for both operator and value`,
		"variable \"a\" {}\n" + job(""):               `j:1: variable "a" has no default`,
		"locals {\na = local.b\nb = local.a\n}\n" + job(""): `j:2: local "a" depends on itself`,

		"{\"Job\": {\n\"TaskGroups\": [{\n\"Cuont\": 0}]}}": `j:3: unknown field "Cuont"; did you mean "Count"?`,
		"{\n\"Priority\": \"1\"}":                           `j:2: Priority must be a whole number, not a JSON string`,
		"{\"ID\": \"a\",\n\"id\": \"b\"}":                   `j:2: "id" is given twice`,
		"{\n\n\"ID\": }":                                    `j:3: invalid JSON`,
	} {
		_, err := Parse(Input{Name: "j", Source: []byte(src)})
		mustFail(t, src, err, want)
	}
}

func TestFilesAreReadOnlyWithADirectory(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "motd"), []byte("hello"), 0o600); err != nil {
		t.Fatal(err)
	}
	calling := func(function string) []byte { return fmt.Appendf(nil, `job "x" { name = %s("motd") }`, function) }
	if got := *parsed(t, Input{Source: calling("file"), Dir: dir}).Name; got != "hello" {
		t.Errorf("file() gave %q", got)
	}
	t.Chdir(dir)
	for _, function := range []string{"file", "filebase64", "fileexists", "abspath", "pathexpand"} {
		_, err := Parse(Input{Source: calling(function)})
		mustFail(t, function, err, "the file system may not be read here")
	}
}

func TestDynamicBlocksExpandInAConfig(t *testing.T) {
	job := parsed(t, Input{Source: []byte(`job "x" {
		task "t" {
			config {
				dynamic "mount" {
					for_each = ["a", "b"]
					content { target = "/${mount.key}/${mount.value}" }
				}
			}
		}
	}`)})
	want := []any{map[string]any{"target": "/0/a"}, map[string]any{"target": "/1/b"}}
	if got := job.TaskGroups[0].Tasks[0].Config["mount"]; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestASmallFileCannotAskForMuchWork(t *testing.T) {
	const tooMuch = "expands to more than the limit"
	doubling, laughs := "l0 = \"0123456789\"\n", `a0: &a0 [x]\n`
	for i := range 60 {
		doubling += fmt.Sprintf("l%d = \"${local.l%d}${local.l%d}\"\n", i+1, i, i)
		laughs += fmt.Sprintf(`a%d: &a%d [*a%d,*a%d]\n`, i+1, i+1, i, i)
	}
	many := strings.Repeat
	for expr, want := range map[string]string{
		"1\n" + doubling: tooMuch,
		`try([for a in range(999) : [for b in range(999) : [for c in range(999) : 1]]], 0)`: tooMuch,
		`setproduct(range(999), range(999), range(999))`:                                    tooMuch,
		`format("%9999999999s", "")`:                                                        tooMuch,
		`format("%d", "1e99999999")`:                                                        tooMuch,
		`indent(9999999999, "a")`:                                                           tooMuch,
		`replace(format("%99999s", ""), " ", format("%99999s", ""))`:                        tooMuch,
		`join(format("%999999s", ""), range(999))`:                                          tooMuch,
		`bcrypt("a", 31)`:                                                                   tooMuch,
		`yamldecode("` + laughs + `")`:                                                      tooMuch,
		`jsondecode(replace(format("%99999s", ""), " ", "["))`:                              tooMuch,
		`1e999999999`:                        "more than 300 digits",
		`"1e99999999" % 7`:                   "more than 300 digits",
		many("[", 1000):                      "nested more than 64 deep",
		`"` + many("%{if true}", 1000) + `"`: "nested more than 64 deep",
		many("!", 1000) + "true":             "more than 500 operators",
		"(" + many("1 +\n", 1000) + "1)":     "more than 500 operators",
		many(" ", maxSource):                 "the limit is 4194304",
	} {
		_, err := Parse(Input{Source: []byte("locals {\na = " + expr + "\n}\njob \"x\" {}")})
		mustFail(t, expr, err, want)
	}
	nested := many("dynamic \"b\" {\nfor_each = range(99)\ncontent {\n", 6) + many("}\n}\n", 6)
	_, err := Parse(Input{Source: []byte("job \"x\" {\ntask \"t\" {\nconfig {\n" + nested + "}\n}\n}")})
	mustFail(t, "dynamic blocks", err, tooMuch)
}

func TestALargeJobIsWithinTheLimits(t *testing.T) {
	job := parsed(t, Input{Source: []byte(`
		locals {
			groups = { for i in range(500) : format("g%03d", i) => { port = 9000 + i } }
			conf   = format("%20000s", "")
		}
		job "x" {
			dynamic "group" {
				for_each = local.groups
				labels   = [group.key]
				content {
					task "t" {
						driver = "docker"
						config { image = "app:1" }
						env { PORT = group.value.port }
						template {
							destination = "local/conf"
							data        = local.conf
						}
					}
				}
			}
		}`)})
	if got := prepared(t, job).TaskGroups[499].Tasks[0].Env["PORT"]; got != "9499" {
		t.Errorf("the last group's PORT is %q", got)
	}
}

func FuzzParse(f *testing.F) {
	for _, name := range samples {
		f.Add(read(f, name+".nomad.hcl"))
		f.Add(read(f, name+".json"))
	}
	f.Fuzz(func(t *testing.T, src []byte) {
		job, err := Parse(Input{Source: src})
		if err != nil {
			return
		}
		_, err = Prepare(job, DefaultLimits)
		if faults, ok := errors.AsType[Faults](err); ok {
			if located := faults.Locate("f", src); located[0].Line == 0 {
				t.Errorf("no line for %v", located)
			}
		} else if again := prepared(t, Clone(job)); !Same(job, again) {
			t.Errorf("preparing again changed %s", show(Diff(job, again, false)))
		}
	})
}

func TestTheManualsExampleIsASoundJob(t *testing.T) {
	_, rest, _ := strings.Cut(string(read(t, "../../../../docs/jobs.md")), "```hcl\n")
	example, _, _ := strings.Cut(rest, "```")
	if warnings, err := parseAndPrepare(t, []byte(example)); err != nil || warnings != nil {
		t.Error(warnings, err)
	}
}
