package workbench

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions/demand"
	"muster/internal/cli/command"
)

// A question asks whether a token has a permission or, if method is set, whether it may make a request.
type question struct {
	need           acl.Need
	method, target string
}

const questionHelp = `PERMISSION is spelt as in a refusal: key:write, nomad.namespace:read-job. Without a
RESOURCE it asks about any name. A Nomad variable is a namespace and a path.`

// parseQuestion reads PERMISSION [NAME], for a variable PERMISSION [[NAMESPACE] PATH], or METHOD URL.
func parseQuestion(words []string) (question, error) {
	if slices.Contains([]string{http.MethodGet, http.MethodPut, http.MethodPost, http.MethodDelete}, strings.ToUpper(words[0])) {
		if len(words) != 2 {
			return question{}, errors.New("a request is a method and a path, as in GET /v1/catalog/nodes")
		}
		return question{method: words[0], target: words[1]}, nil
	}
	permission, err := acl.ParsePermission(words[0])
	if err != nil {
		return question{}, err
	}
	need := permission.Need()
	names := words[1:]
	switch resource := permission.Resource(); {
	case !resource.Named() && slices.ContainsFunc(names, func(name string) bool { return name != "" }):
		return question{}, fmt.Errorf("%s is not granted by name, so it takes no resource", permission)
	case !resource.Named():
	case resource == acl.NomadVariables && len(names) == 0:
		need.Name, need.Scope = "*", acl.Somewhere
	case resource == acl.NomadVariables && len(names) == 1:
		need = permission.At(wire.DefaultNamespace, names[0])
	case resource == acl.NomadVariables && len(names) == 2:
		need = permission.At(names[0], names[1])
	case len(names) == 0:
		need.Scope = acl.Somewhere
	case len(names) > 1:
		return question{}, fmt.Errorf("%s takes one resource, and options go before it", permission)
	case permission == acl.ServiceWrite || permission == acl.NodeWrite: // as a registration asks
		need = permission.Over(acl.AnyCase, names[0])
	default:
		need.Name = names[0]
	}
	return question{need: need}, nil
}

// parseSentence reads a question from one string, in which the last name may hold spaces.
func parseSentence(text string) (question, error) {
	words := strings.SplitN(strings.TrimLeft(text, " "), " ", 2)
	if len(words) == 2 && strings.HasPrefix(strings.ToLower(words[0]), string(acl.NomadVariables)) {
		words = append(words[:1], strings.Fields(words[1])...)
	}
	return parseQuestion(words)
}

// aboutNomad reports whether only the Nomad API has what q asks about.
func (q question) aboutNomad() bool {
	if q.method == "" {
		return q.need.Permission.Resource().IsNomad()
	}
	table, _ := demand.Builtin() // subject.request reports this error.
	_, err := demand.Find(table, false, q.method, q.target)
	return err != nil
}

// declareScope declares -prefix and -sidecar, and returns the function that applies them to a question.
func declareScope(f *command.Flags) func(*question) error {
	prefix := f.Bool("prefix", false, "Ask about every name that starts with RESOURCE")
	sidecar := f.Bool("sidecar", false, "Ask about the sidecar of the service RESOURCE")
	return func(q *question) error {
		resource := q.need.Permission.Resource()
		switch {
		case *prefix && (q.method != "" || !resource.Named() || *sidecar):
			return errors.New("-prefix goes with a permission that is granted by name, and not with -sidecar")
		case *prefix:
			q.need.Scope = acl.Tree
		case *sidecar && (resource != acl.Service || q.need.Name == ""):
			return errors.New("-sidecar goes with a service permission and a name")
		case *sidecar:
			q.need.Name = strings.TrimSuffix(q.need.Name, acl.SidecarSuffix) + acl.SidecarSuffix
			q.need = q.need.AsSidecar()
		}
		return nil
	}
}

// namesByResource reads what -on and a test's `on` say.
func namesByResource(pairs map[string]string) (map[acl.Resource]string, error) {
	names := map[acl.Resource]string{}
	for word, name := range pairs {
		word = strings.ToLower(word)
		i := slices.IndexFunc(acl.Resources(), func(r acl.Resource) bool {
			return r.Named() && r != acl.NomadVariables && (string(r) == word || string(r) == "nomad."+word)
		})
		if i < 0 {
			return nil, fmt.Errorf("%q is no resource with names, such as service, node or namespace", word)
		}
		names[acl.Resources()[i]] = name
	}
	return names, nil
}
