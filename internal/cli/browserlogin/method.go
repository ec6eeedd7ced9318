package browserlogin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"muster/internal/api/client"
)

// DefaultMethod returns the name of the auth method to use when none is named: the default one, or else the only one of type oidc.
func DefaultMethod(agent client.Client) (string, error) {
	var methods []struct {
		Name    string
		Default bool
	}
	if err := agent.Get(context.Background(), "/v1/muster/sign-on", &methods); err != nil {
		return "", fmt.Errorf("find the default auth method, as -method is not given: %w", err)
	}
	var names []string
	for _, m := range methods {
		if m.Default {
			return m.Name, nil
		}
		names = append(names, m.Name)
	}
	switch len(names) {
	case 0:
		return "", errors.New("-method is required: no auth method is the default, and none is of type oidc")
	case 1:
		return names[0], nil
	}
	return "", fmt.Errorf("-method is required, as no auth method is the default: choose among %s", strings.Join(names, ", "))
}
