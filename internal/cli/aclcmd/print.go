package aclcmd

import (
	"cmp"
	"encoding/hex"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

// An output holds the flags that say how to print an entry.
type output struct{ json, meta *bool }

func declareOutput(f *command.Flags) output {
	return output{json: f.Format(), meta: f.Bool("meta", false, "Print the hash and indexes too")}
}

func printOne[T any](c *command.Call, out output, value T, show func(*fieldPrinter, T)) error {
	if *out.json {
		return c.JSON(value)
	}
	show(&fieldPrinter{Terminal: c.Terminal, width: narrow, showMeta: out.meta != nil && *out.meta}, value)
	return nil
}

// The columns at which Consul starts values: scripts cut on them.
const (
	narrow     = 14
	wide       = 18
	indentStep = "   "
)

// A fieldPrinter prints labelled fields.
type fieldPrinter struct {
	command.Terminal
	indent   string
	width    int
	showMeta bool
}

func (s *fieldPrinter) field(label string, value any) {
	s.Printf("%s%-*s%v\n", s.indent, s.width, label+":", value)
}

// under prints a heading, and returns a printer for what belongs under it.
func (s *fieldPrinter) under(heading string) *fieldPrinter {
	s.Printf("%s%s:\n", s.indent, heading)
	inner := *s
	inner.indent += indentStep
	return &inner
}

func (s *fieldPrinter) meta(hash []byte, created, modified uint64) {
	if s.showMeta {
		s.field("Hash", hex.EncodeToString(hash))
		s.field("Create Index", created)
		s.field("Modify Index", modified)
	}
}

func section[T any](s *fieldPrinter, heading string, items []T, line func(T) string) {
	if len(items) > 0 {
		inner := s.under(heading)
		for _, item := range items {
			s.Printf("%s%s\n", inner.indent, line(item))
		}
	}
}

func (s *fieldPrinter) grants(g grants) {
	link := func(l *api.ACLLink) string { return l.ID + " - " + l.Name }
	datacenters := func(names []string) string { return cmp.Or(strings.Join(names, ", "), "all") }
	section(s, "Policies", *g.policies, link)
	section(s, "Roles", *g.roles, link)
	section(s, "Service Identities", *g.services, func(i *api.ACLServiceIdentity) string {
		return i.ServiceName + " (Datacenters: " + datacenters(i.Datacenters) + ")"
	})
	section(s, "Node Identities", *g.nodes, func(i *api.ACLNodeIdentity) string {
		return i.NodeName + " (Datacenter: " + i.Datacenter + ")"
	})
	if len(*g.templates) > 0 {
		inner := s.under("Templated Policies").indent
		for _, t := range *g.templates {
			s.Printf("%s%s\n", inner, t.TemplateName)
			if name := variable(t); name != "" {
				s.Printf("%sName: %s\n", inner+indentStep, name)
			}
			s.Printf("%sDatacenters: %s\n", inner+indentStep, datacenters(t.Datacenters))
		}
	}
}
