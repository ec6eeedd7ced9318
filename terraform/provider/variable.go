package provider

import (
	"cmp"
	"fmt"
	"net/http"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/hashicorp/terraform-plugin-framework-validators/mapvalidator"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"muster/internal/acl"
	"muster/internal/api/client"
)

type variable struct {
	ID        string            `tfsdk:"id"`
	Namespace string            `tfsdk:"namespace"`
	Path      string            `tfsdk:"path"`
	Items     map[string]string `tfsdk:"items"`
}

var variableKind = kind[variable]{
	name: "variable",
	attributes: attributes{
		"id": derivedText, "namespace": defaultedName, "path": requiredName,
		"items": schema.MapAttribute{
			Required:    true,
			Sensitive:   true,
			ElementType: types.StringType,
			Validators:  []validator.Map{mapvalidator.SizeAtLeast(1)},
		},
	},
	replacedBy: []string{"namespace", "path"},
	scheduler:  true,

	complete: func(m, config, _ *variable) { m.name(config.Path, config.Namespace) },
	toRead:   func(m *variable) []demand { return all(acl.VariableRead.At(m.Namespace, m.Path)) },
	toWrite:  func(m, _ *variable) []demand { return all(acl.VariableWrite.At(m.Namespace, m.Path)) },
	toRemove: func(m *variable) []demand { return all(acl.VariableDestroy.At(m.Namespace, m.Path)) },

	identify: func(m *variable, id string) error {
		m.name(cutLast(id, "@"))
		return nil
	},
	read:   (*variable).read,
	write:  (*variable).write,
	remove: func(m *variable, s site) error { return m.redactConflict(s.delete(m.target()), "is locked") },
}

func (m *variable) name(path, namespace string) {
	m.Path = path
	m.Namespace = cmp.Or(namespace, nomad.DefaultNamespace)
	m.ID = m.Path + "@" + m.Namespace
}

func (m *variable) target() string {
	return "/v1/var/" + client.EscapePath(m.Path) + inNamespace(m.Namespace)
}

func (m *variable) read(s site) error {
	var stored nomad.Variable
	err := s.get(m.target(), &stored)
	m.Items = stored.Items
	return err
}

// write does not create a variable over another, whose secrets would be lost.
func (m *variable) write(s site, old *variable) error {
	body := nomad.Variable{Namespace: m.Namespace, Path: m.Path, Items: m.Items}
	if old == nil {
		return m.redactConflict(s.put(m.target()+"&cas=0", body, nil), "exists already: import it")
	}
	return m.redactConflict(s.put(m.target(), body, nil), "is locked")
}

// redactConflict replaces the text of a conflict error, because the server's reply holds the stored items.
func (m *variable) redactConflict(err error, cause string) error {
	if hasStatus(err, http.StatusConflict) {
		return fmt.Errorf("the variable %s %s", m.ID, cause)
	}
	return err
}
