package entry

import (
	"cmp"
	"slices"

	"muster/internal/store"
)

// Mesh is the kind that holds the settings of the mesh as a whole. Its one entry is named "mesh".
const Mesh Kind = "mesh"

func init() {
	register(kindSpec{
		name:     Mesh,
		level:    store.Level1,
		order:    3,
		initBody: func(e *Entry) { e.Mesh = new(MeshSettings) },
		document: documentFunc[meshDocument](func(e *Entry) meshDocument { return meshDocument{&e.Header, e.Mesh} }),
		normalize: func(p *parser, e *Entry) {
			e.Name = cmp.Or(e.Name, "mesh")
			p.requireOneOf("Name", &e.Name, "mesh")
			e.Mesh.normalize(p)
		},
		readNeeds: meshWideReadNeeds,
		writeNeed: meshWideWriteNeed,
	})
}

type meshDocument struct {
	*Header
	*MeshSettings
}

// MeshSettings is the body of the mesh entry.
type MeshSettings struct {
	TransparentProxy                 struct{ MeshDestinationsOnly bool }
	AllowEnablingPermissiveMutualTLS bool      `json:",omitempty"`
	TLS                              *MeshTLS  `json:",omitempty"`
	HTTP                             *MeshHTTP `json:",omitempty" cbor:",omitempty" level:"2"`
}

// MeshHTTP says how proxies treat requests.
type MeshHTTP struct {
	SanitizeXForwardedClientCert bool
	Incoming                     *IncomingHTTP `json:",omitempty"`
}

// IncomingHTTP holds the settings for the requests that proxies take.
type IncomingHTTP struct {
	RequestNormalization *Normalization `json:",omitempty"`
}

// Normalization says what a proxy changes in a request before it looks at it.
type Normalization struct {
	InsecureDisablePathNormalization bool   `json:",omitempty"`
	MergeSlashes                     bool   `json:",omitempty"`
	PathWithEscapedSlashesAction     string `json:",omitempty"`
	HeadersWithUnderscoresAction     string `json:",omitempty"`
}

// The actions of a Normalization.
const (
	RejectRequest       = "REJECT_REQUEST"
	KeepUnchanged       = "KEEP_UNCHANGED"
	UnescapeAndRedirect = "UNESCAPE_AND_REDIRECT"
	UnescapeAndForward  = "UNESCAPE_AND_FORWARD"
	DropHeader          = "DROP_HEADER"
)

// Normalization returns the settings, or their defaults.
func (s *MeshSettings) Normalization() *Normalization {
	if s.HTTP == nil || s.HTTP.Incoming == nil || s.HTTP.Incoming.RequestNormalization == nil {
		return new(Normalization)
	}
	return s.HTTP.Incoming.RequestNormalization
}

// MeshTLS bounds the TLS of the connections that proxies accept and make.
type MeshTLS struct {
	Incoming *TLSVersions `json:",omitempty"`
	Outgoing *TLSVersions `json:",omitempty"`
}

// TLSVersions is a range of versions of TLS.
type TLSVersions struct {
	TLSMinVersion string `json:",omitempty"`
	TLSMaxVersion string `json:",omitempty"`
}

func (s *MeshSettings) normalize(p *parser) {
	const path = "HTTP.Incoming.RequestNormalization."
	n := s.Normalization()
	p.requireOneOf(path+"PathWithEscapedSlashesAction", &n.PathWithEscapedSlashesAction,
		"IMPLEMENTATION_SPECIFIC_DEFAULT", KeepUnchanged, RejectRequest, UnescapeAndRedirect, UnescapeAndForward)
	p.requireOneOf(path+"HeadersWithUnderscoresAction", &n.HeadersWithUnderscoresAction, "ALLOW", RejectRequest, DropHeader)
	p.warnNoEffect("AllowEnablingPermissiveMutualTLS", s.AllowEnablingPermissiveMutualTLS, "Muster's proxy always requires mutual TLS")
	if s.TLS == nil {
		return
	}
	inLeast, inMost := s.TLS.Incoming.normalize(p, "TLS.Incoming")
	outLeast, outMost := s.TLS.Outgoing.normalize(p, "TLS.Outgoing")
	p.require("TLS", max(inLeast, outLeast) <= min(inMost, outMost), "TLS allows no version that both ends of a connection could use")
}

// tlsVersions are in rising order, so they compare as strings.
var tlsVersions = []string{"TLSv1_0", "TLSv1_1", "TLSv1_2", "TLSv1_3"}

// normalize returns the lowest and the highest version that v allows. v may be nil.
func (v *TLSVersions) normalize(p *parser, path string) (least, most string) {
	least, most = "TLSv1_2", "TLSv1_3"
	if v == nil {
		return least, most
	}
	p.requireOneOf(path+".TLSMinVersion", &v.TLSMinVersion, append([]string{"TLS_AUTO"}, tlsVersions...)...)
	p.requireOneOf(path+".TLSMaxVersion", &v.TLSMaxVersion, append([]string{"TLS_AUTO"}, tlsVersions...)...)
	if slices.Contains(tlsVersions, v.TLSMinVersion) {
		least = v.TLSMinVersion
	}
	if slices.Contains(tlsVersions, v.TLSMaxVersion) {
		most = v.TLSMaxVersion
	}
	return least, most
}
