package setup

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"muster/internal/lib/kubeapi"
	"muster/internal/lib/pattern"
)

// A Ref names one key of a Secret. As a flag it is NAME/KEY.
type Ref struct{ Name, Key string }

var refSyntax = pattern.New(`^([a-z0-9][a-z0-9.-]{0,252})/([\w.-]{1,253})$`)

// Set parses NAME/KEY.
func (r *Ref) Set(text string) error {
	parts := refSyntax().FindStringSubmatch(text)
	if parts == nil {
		return errors.New("want a Secret's NAME/KEY")
	}
	r.Name, r.Key = parts[1], parts[2]
	return nil
}

func (r *Ref) String() string { return strings.Trim(r.Name+"/"+r.Key, "/") }

// A secret is a Secret as it was read. One that does not exist has no ResourceVersion.
type secret struct {
	Metadata kubeapi.Meta      `json:"metadata"`
	Data     map[string][]byte `json:"data"`
}

// text returns a value without what an editor or echo adds to it.
func (s secret) text(key string) string {
	return strings.TrimSpace(strings.TrimPrefix(string(s.Data[key]), "\ufeff"))
}

func (p *pass) secrets() string { return "/api/v1/namespaces/" + p.Namespace + "/secrets" }

func (p *pass) load(ctx context.Context, name string) (secret, error) {
	s := secret{Metadata: kubeapi.Meta{Name: name}}
	if err := p.kube.Get(ctx, p.secrets()+"/"+name, &s); err != nil && kubeapi.Code(err) != http.StatusNotFound {
		return s, fmt.Errorf("read Secret %s: %w", name, err)
	}
	return s, nil
}

// store sets some keys of s and leaves the others. It fails if the Secret has been made or changed since s was read.
func (p *pass) store(ctx context.Context, s *secret, what string, data map[string][]byte) (err error) {
	name := s.Metadata.Name
	change := secret{kubeapi.Meta{Name: name, ResourceVersion: s.Metadata.ResourceVersion}, data}
	if s.Metadata.ResourceVersion == "" {
		change.Metadata.Labels = map[string]string{"app.kubernetes.io/name": "muster", "app.kubernetes.io/managed-by": p.Name + "-init"}
		err = p.kube.Create(ctx, p.secrets(), change, s)
	} else {
		err = p.kube.Patch(ctx, p.secrets()+"/"+name, change, s)
	}
	if err != nil {
		return fmt.Errorf("write Secret %s: %w", name, err)
	}
	p.report.Printf("Wrote %s to Secret %s\n", what, name)
	return nil
}
