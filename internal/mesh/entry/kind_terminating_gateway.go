package entry

import "muster/internal/store"

// TerminatingGateway is the kind that says for which services outside the mesh a gateway stands.
const TerminatingGateway Kind = "terminating-gateway"

type terminatingDocument struct {
	*Header
	*Terminating
}

func init() {
	register(kindSpec{
		name:     TerminatingGateway,
		level:    store.Level2,
		order:    10,
		initBody: func(e *Entry) { e.Terminating = new(Terminating) },
		document: documentFunc[terminatingDocument](func(e *Entry) terminatingDocument { return terminatingDocument{&e.Header, e.Terminating} }),
		normalize: func(p *parser, e *Entry) {
			p.requireService("Name", e.Name)
			e.Terminating.normalize(p)
		},
		readNeeds: serviceReadNeeds,
		writeNeed: meshWideWriteNeed,
	})
}

// Terminating is the body of a terminating-gateway entry.
type Terminating struct {
	Services []LinkedService `json:",omitempty"`
}

// A LinkedService is a service, or "*" for all that are not in the mesh. With a CAFile, the gateway speaks TLS to it.
type LinkedService struct {
	Name                   string
	CAFile                 string `json:",omitempty"`
	CertFile               string `json:",omitempty"`
	KeyFile                string `json:",omitempty"`
	SNI                    string `json:",omitempty"`
	DisableAutoHostRewrite bool   `json:",omitempty"`
}

func (t *Terminating) normalize(p *parser) {
	seen := map[string]bool{}
	each(p, "Services", t.Services, func(s *LinkedService) {
		if s.Name != Wildcard {
			p.requireService("Services", s.Name)
		}
		p.require("Services", !seen[s.Name], "the service %q is there twice", s.Name)
		p.require("Services", (s.CertFile == "") == (s.KeyFile == ""), "CertFile and KeyFile go together")
		p.require("Services", s.CAFile != "" || s.CertFile+s.SNI == "", "the service %q has a CertFile or an SNI, and without a CAFile it would be reached in plain text", s.Name)
		seen[s.Name] = true
	})
}
