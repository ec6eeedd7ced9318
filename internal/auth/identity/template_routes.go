package identity

import (
	"muster/internal/api/route"
	"muster/internal/auth/aclapi"
)

type templateReply struct{ TemplateName, Schema, Template, Description string }

func (t template) reply(name string) templateReply {
	reply := templateReply{TemplateName: name, Template: t.text, Description: t.description}
	if t.takesName() {
		reply.Schema = nameSchema
	}
	return reply
}

func listTemplates(*route.Request) (any, error) {
	replies := map[string]templateReply{}
	for name, t := range templates {
		replies[name] = t.reply(name)
	}
	return replies, nil
}

func readTemplate(r *route.Request) (any, error) {
	name := r.PathValue("name")
	if t, known := templates[name]; known {
		return t.reply(name), nil
	}
	return nil, aclapi.NotFound(templatedKind)
}

func previewTemplate(r *route.Request) (any, error) {
	u := templateUse{templatedKind, TemplatedPolicy{TemplateName: r.PathValue("name")}}
	if err := r.DecodeOptional(&u.TemplateVariables); err != nil {
		return nil, err
	}
	if err := u.check(); err != nil {
		return nil, err
	}
	source := u.source()
	return (&Policy{Name: source.Name, Description: templates[u.TemplateName].description, Rules: source.Rules}).reply(), nil
}
