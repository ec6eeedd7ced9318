package template

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"

	"github.com/hashicorp/go-envparse"
	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/client/taskenv"
)

// Variables returns what the task's env templates, which have been rendered, hold now.
// A task may remove a file once it has started; earlier, which its last run was given, then stands in.
func Variables(templates []*api.Template, dir allocdir.Task, env taskenv.Env, earlier map[string]string) (map[string]string, error) {
	all, kept := map[string]string{}, map[string]string{}
	for _, t := range templates {
		if !*t.Envvars {
			continue
		}
		text, err := dir.Read(env.Expand(*t.DestPath))
		if errors.Is(err, fs.ErrNotExist) && earlier != nil {
			maps.Copy(kept, earlier)
			continue
		} else if err != nil {
			return all, err
		}
		vars, err := parseEnv(text)
		if err != nil {
			return all, fmt.Errorf("%s: %w", *t.DestPath, err)
		}
		maps.Copy(all, vars)
	}
	maps.Copy(kept, all)
	return kept, nil
}

func parseEnv(text []byte) (map[string]string, error) {
	vars, err := envparse.Parse(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	if at, ok := errors.AsType[*envparse.ParseError](err); ok { // its text may quote a secret
		return nil, fmt.Errorf("line %d is not NAME=value; toJSON quotes a value safely", at.Line)
	}
	return vars, err
}
