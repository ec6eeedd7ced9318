package template

import (
	"bytes"
	"errors"
	"fmt"
	"maps"

	"github.com/hashicorp/go-envparse"
	"github.com/hashicorp/nomad/api"

	"muster/internal/workload/runner/allocdir"
	"muster/internal/workload/runner/taskenv"
)

// Variables returns what the task's env templates, which have been rendered, hold now.
func Variables(templates []*api.Template, dir allocdir.Task, env taskenv.Env) (map[string]string, error) {
	all := map[string]string{}
	for _, t := range templates {
		if !*t.Envvars {
			continue
		}
		text, err := dir.Read(env.Expand(*t.DestPath))
		if err != nil {
			return all, err
		}
		vars, err := parseEnv(text)
		if err != nil {
			return all, fmt.Errorf("%s: %w", *t.DestPath, err)
		}
		maps.Copy(all, vars)
	}
	return all, nil
}

func parseEnv(text []byte) (map[string]string, error) {
	vars, err := envparse.Parse(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	if at, ok := errors.AsType[*envparse.ParseError](err); ok { // its text may quote a secret
		return nil, fmt.Errorf("line %d is not NAME=value; toJSON quotes a value safely", at.Line)
	}
	return vars, err
}
