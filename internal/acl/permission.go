// Package acl turns rules into decisions that carry their reasons. It does no I/O.
//
// [Parse] reads a policy in one of three dialects. [Compile] merges policies
// into an immutable [Authorizer], which answers each [Need] with a [Decision]
// and can explain a refusal and offer its [Fix].
package acl

import (
	"strconv"
	"strings"
)

// A Resource is a kind of thing that rules protect.
type Resource string

// Resources of the Consul dialects.
const (
	ACL       Resource = "acl"
	Agent     Resource = "agent"
	Event     Resource = "event"
	Identity  Resource = "identity"
	Intention Resource = "intention"
	Key       Resource = "key"
	Keyring   Resource = "keyring"
	Mesh      Resource = "mesh"
	Node      Resource = "node"
	Operator  Resource = "operator"
	Peering   Resource = "peering"
	Query     Resource = "query"
	Service   Resource = "service"
	Session   Resource = "session"
)

// Resources of the Nomad dialect.
const (
	NomadAgent      Resource = "nomad.agent"
	NomadHostVolume Resource = "nomad.host_volume"
	NomadNamespace  Resource = "nomad.namespace"
	NomadNode       Resource = "nomad.node"
	NomadNodePool   Resource = "nomad.node_pool"
	NomadOperator   Resource = "nomad.operator"
	NomadPlugin     Resource = "nomad.plugin"
	NomadQuota      Resource = "nomad.quota"
	NomadSentinel   Resource = "nomad.sentinel"
	NomadVariables  Resource = "nomad.variables"
)

// Named reports whether the rules for r select things by name.
func (r Resource) Named() bool {
	switch r {
	case ACL, Keyring, Mesh, Operator, Peering, NomadAgent, NomadNode, NomadOperator, NomadPlugin, NomadQuota, NomadSentinel:
		return false
	}
	return true
}

// IsNomad reports whether r is of the Nomad dialect.
func (r Resource) IsNomad() bool { return strings.HasPrefix(string(r), "nomad.") }

// keyword is the word that opens a rule for r.
func (r Resource) keyword() string {
	if r == Intention {
		return string(Service)
	}
	return strings.TrimPrefix(string(r), "nomad.")
}

// An Access is something done to a resource: a level, or a Nomad capability.
type Access string

// The levels.
const (
	Read  Access = "read"
	List  Access = "list"
	Write Access = "write"
	// Anything is held on a Nomad namespace along with any capability there, and makes it visible.
	Anything Access = "any"
)

// A Permission is a resource and an access, spelt "key:write" or "nomad.namespace:read-job".
type Permission string

// Permissions of the Consul API.
const (
	ACLRead        Permission = "acl:read"
	ACLWrite       Permission = "acl:write"
	AgentRead      Permission = "agent:read"
	AgentWrite     Permission = "agent:write"
	EventRead      Permission = "event:read"
	EventWrite     Permission = "event:write"
	IntentionRead  Permission = "intention:read"
	IntentionWrite Permission = "intention:write"
	KeyRead        Permission = "key:read"
	KeyList        Permission = "key:list"
	KeyWrite       Permission = "key:write"
	KeyringRead    Permission = "keyring:read"
	KeyringWrite   Permission = "keyring:write"
	MeshRead       Permission = "mesh:read"
	MeshWrite      Permission = "mesh:write"
	NodeRead       Permission = "node:read"
	NodeWrite      Permission = "node:write"
	OperatorRead   Permission = "operator:read"
	OperatorWrite  Permission = "operator:write"
	QueryRead      Permission = "query:read"
	QueryWrite     Permission = "query:write"
	ServiceRead    Permission = "service:read"
	ServiceWrite   Permission = "service:write"
	SessionRead    Permission = "session:read"
	SessionWrite   Permission = "session:write"
)

// Permissions of the Nomad API. What Nomad leaves to management tokens needs ACLWrite.
const (
	NomadAgentRead      Permission = "nomad.agent:read"
	NomadAgentWrite     Permission = "nomad.agent:write"
	NomadNodeRead       Permission = "nomad.node:read"
	NomadNodeWrite      Permission = "nomad.node:write"
	NomadOperatorRead   Permission = "nomad.operator:read"
	NomadOperatorWrite  Permission = "nomad.operator:write"
	SnapshotSave        Permission = "nomad.operator:snapshot-save"
	NomadKeyringRead    Permission = "nomad.operator:keyring-read"
	NomadKeyringRotate  Permission = "nomad.operator:keyring-rotate"
	NomadKeyringDelete  Permission = "nomad.operator:keyring-delete"
	NodePoolRead        Permission = "nomad.node_pool:read"
	NodePoolWrite       Permission = "nomad.node_pool:write"
	NodePoolDelete      Permission = "nomad.node_pool:delete"
	MountReadOnly       Permission = "nomad.host_volume:mount-readonly"
	MountReadWrite      Permission = "nomad.host_volume:mount-readwrite"
	HostVolumeRead      Permission = "nomad.namespace:host-volume-read"
	HostVolumeCreate    Permission = "nomad.namespace:host-volume-create"
	HostVolumeRegister  Permission = "nomad.namespace:host-volume-register"
	HostVolumeDelete    Permission = "nomad.namespace:host-volume-delete"
	SeeNamespace        Permission = "nomad.namespace:any"
	ListJobs            Permission = "nomad.namespace:list-jobs"
	ParseJob            Permission = "nomad.namespace:parse-job"
	ReadJob             Permission = "nomad.namespace:read-job"
	SubmitJob           Permission = "nomad.namespace:submit-job"
	DispatchJob         Permission = "nomad.namespace:dispatch-job"
	ScaleJob            Permission = "nomad.namespace:scale-job"
	ReadJobScaling      Permission = "nomad.namespace:read-job-scaling"
	ListScalingPolicies Permission = "nomad.namespace:list-scaling-policies"
	ReadScalingPolicy   Permission = "nomad.namespace:read-scaling-policy"
	ReadLogs            Permission = "nomad.namespace:read-logs"
	ReadFS              Permission = "nomad.namespace:read-fs"
	AllocExec           Permission = "nomad.namespace:alloc-exec"
	AllocNodeExec       Permission = "nomad.namespace:alloc-node-exec"
	AllocLifecycle      Permission = "nomad.namespace:alloc-lifecycle"
)

// Permissions on CSI volumes and plugins.
const (
	PluginList        Permission = "nomad.plugin:list"
	PluginRead        Permission = "nomad.plugin:read"
	CSIListVolume     Permission = "nomad.namespace:csi-list-volume"
	CSIReadVolume     Permission = "nomad.namespace:csi-read-volume"
	CSIWriteVolume    Permission = "nomad.namespace:csi-write-volume"
	CSIMountVolume    Permission = "nomad.namespace:csi-mount-volume"
	CSIRegisterPlugin Permission = "nomad.namespace:csi-register-plugin"
)

// To returns the permission for one access to r.
func (r Resource) To(access Access) Permission { return Permission(string(r) + ":" + string(access)) }

// Split returns p's two parts.
func (p Permission) Split() (Resource, Access) {
	resource, access, _ := strings.Cut(string(p), ":")
	return Resource(resource), Access(access)
}

// A Scope says which names a Need is about.
type Scope uint8

// The scopes.
const (
	// One is exactly the name.
	One Scope = iota
	// AnyCase is the name, and also any other letter case of it that a rule refuses.
	// Catalog look-ups ignore case, so registrations ask this.
	AnyCase
	// Tree is every name that starts with the name.
	Tree
	// Stem is the names that start with the name and have no narrower rule.
	Stem
	// Somewhere is at least one name that starts with the name.
	Somewhere
	// Folded is the name, matched against the rules without regard to letter case.
	Folded
)

// A Need is one question for an Authorizer. It is comparable.
type Need struct {
	Permission Permission
	Name       string `json:",omitempty"`
	Path       string `json:",omitempty"` // of a Nomad variable, whose namespace is Name
	Scope      Scope  `json:",omitempty"`
	// Stored marks a Name that came from a row and not from the request. It
	// changes no decision, but a refusal prints it only to a caller that may read it.
	Stored bool `json:",omitempty"`
	// Sidecar marks a Name that is held by the sidecar of another service; see AsSidecar.
	Sidecar bool `json:",omitempty"`
}

// Need is p on a resource that has no names, such as operator.
func (p Permission) Need() Need { return Need{Permission: p} }

// On is p on a name that the request supplied.
func (p Permission) On(name string) Need { return Need{Permission: p, Name: name} }

// OnStored is p on a name taken from a stored row. It is decided as On is, but a refusal hides the name from a caller that may not read it.
func (p Permission) OnStored(name string) Need { return Need{Permission: p, Name: name, Stored: true} }

// Over is p on the names that scope derives from name.
func (p Permission) Over(scope Scope, name string) Need {
	return Need{Permission: p, Name: name, Scope: scope}
}

// Anywhere is the need of p on at least one name.
func (p Permission) Anywhere() Need {
	if resource, _ := p.Split(); resource == NomadVariables {
		return p.Over(Somewhere, "*")
	}
	return p.Over(Somewhere, "")
}

// String returns n as a refusal shows it: 'key:write' on "app/db".
func (n Need) String() string {
	text := "'" + string(n.Permission) + "'"
	if resource, _ := n.Permission.Split(); resource.Named() {
		text += " on " + Quote(n.Name)
	}
	if n.Path != "" {
		text += " at " + Quote(n.Path)
	}
	return text
}

// escapeSpecial escapes two texts in a name. Clients take any error that holds "ACL not found"
// for an unknown token, and HCL does not unescape what stands between ${ and }.
var escapeSpecial = strings.NewReplacer("ACL not found", `ACL\u0020not found`, "${", `\u0024{`)

// Quote returns name as a one-line HCL string that is safe in rules and refusals.
func Quote(name string) string { return escapeSpecial.Replace(strconv.Quote(name)) }
