package provider

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
)

// A jobFile is the text of a job, with the values of its variables.
type jobFile struct {
	Source string      `tfsdk:"jobspec"`
	HCL2   []hcl2Block `tfsdk:"hcl2"`
}

type hcl2Block struct {
	Vars map[string]string `tfsdk:"vars"`
}

func (f jobFile) vars() map[string]string { return only(f.HCL2).Vars }

// parse returns the job as it is submitted. The file may read nothing of this machine.
func (f jobFile) parse() (*nomad.Job, error) {
	in := jobspec.Input{Name: "jobspec", Source: []byte(f.Source)}
	for _, name := range slices.Sorted(maps.Keys(f.vars())) {
		in.Vars = append(in.Vars, name+"="+f.vars()[name])
	}
	return jobspec.Parse(in)
}

// prepare returns the job as a server would store it. It applies no limits, since the servers set those.
func (f jobFile) prepare() (spec *nomad.Job, warnings []string, err error) {
	if spec, err = f.parse(); err != nil {
		return nil, nil, err
	}
	warnings, err = jobspec.Prepare(spec, jobspec.NoLimits)
	if faults, ok := errors.AsType[jobspec.Faults](err); ok {
		return nil, warnings, faults.Locate("jobspec", []byte(f.Source))
	}
	return spec, warnings, err
}

// describes reports whether the file gives a prepared job, whatever region and Vault identities the servers have given that.
func (f jobFile) describes(spec *nomad.Job) bool {
	own, _, err := f.prepare()
	if err != nil {
		return false
	}
	own.Region = spec.Region
	jobspec.CopyVaultIdentities(own, spec)
	return jobspec.Same(own, spec)
}

// sameWhateverTheVariables reports whether two files give the same job with any values for their variables.
// If either declares a variable, they may differ only in comments and white space.
func sameWhateverTheVariables(a, b string) bool {
	if isUnknown(a, b) {
		return false
	}
	first, second := tokensOf(a), tokensOf(b)
	if slices.ContainsFunc(slices.Concat(first, second), hclToken.declaresVariables) {
		return slices.Equal(first, second)
	}
	spec, _, err := jobFile{Source: b}.prepare()
	return err == nil && jobFile{Source: a}.describes(spec)
}

type hclToken struct {
	kind hclsyntax.TokenType
	text string
}

func (t hclToken) declaresVariables() bool {
	return t.kind == hclsyntax.TokenIdent && (t.text == "variable" || t.text == "variables")
}

// tokensOf returns a file's tokens, without comments and blank lines.
func tokensOf(source string) (tokens []hclToken) {
	source = strings.ReplaceAll(strings.TrimPrefix(source, "\uFEFF"), "\r\n", "\n")
	lexed, _ := hclsyntax.LexConfig([]byte(source), "jobspec", hcl.InitialPos) // validate reports a mistake
	newline := hclToken{hclsyntax.TokenNewline, "\n"}
	for _, lexeme := range lexed {
		t := hclToken{lexeme.Type, string(lexeme.Bytes)}
		if t.kind == hclsyntax.TokenEOF || t.kind == hclsyntax.TokenComment && strings.HasSuffix(t.text, "\n") {
			t = newline
		}
		blankLine := t == newline && (len(tokens) == 0 || tokens[len(tokens)-1] == newline)
		if t.kind != hclsyntax.TokenComment && !blankLine {
			tokens = append(tokens, t)
		}
	}
	return tokens
}

func (f jobFile) submission() *nomad.JobSubmission {
	format := "hcl2"
	if json.Valid([]byte(strings.TrimPrefix(f.Source, "\uFEFF"))) {
		format = "json"
	}
	return &nomad.JobSubmission{Source: f.Source, Format: format, VariableFlags: f.vars()}
}
