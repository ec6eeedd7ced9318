// Package check defines health checks and runs them.
package check

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
)

// Limits and defaults.
const (
	MinInterval       = time.Second // a shorter interval is raised to this
	MinCriticalTime   = time.Minute // likewise for DeregisterCriticalServiceAfter
	DefaultOutputSize = 4096
	MaxOutputSize     = 256 << 10
)

// MaintenanceID returns the ID of the check that puts an instance, or with no
// serviceID the node, in maintenance. Clients know these IDs.
func MaintenanceID(serviceID string) string {
	if serviceID == "" {
		return catalog.NodeMaintenanceID
	}
	return catalog.ServiceMaintenancePrefix + serviceID
}

// A Type says how a check learns its status.
type Type string

// The types. Nobody defines a Maintenance check: the agent makes it.
const (
	HTTP        Type = "http"
	TCP         Type = "tcp"
	UDP         Type = "udp"
	GRPC        Type = "grpc"
	H2Ping      Type = "h2ping"
	Docker      Type = "docker"
	Script      Type = "script"
	TTL         Type = "ttl"
	Alias       Type = "alias"
	Maintenance Type = "maintenance"
)

// A Definition is a check as a config file or a request gives it.
type Definition struct {
	ID        string
	CheckID   string `key:"check_id"` // Normalize moves it to ID
	Name      string
	Notes     string
	ServiceID string `key:"service_id"`
	Token     acl.Secret
	Status    catalog.Status // until the first result

	HTTP              string
	Method            string
	Header            map[string][]acl.Secret
	Body              acl.Secret
	DisableRedirects  bool `key:"disable_redirects"`
	TCP               string
	TCPUseTLS         bool `key:"tcp_use_tls"`
	UDP               string
	GRPC              string
	GRPCUseTLS        bool `key:"grpc_use_tls"`
	H2Ping            string
	H2PingUseTLS      *bool    `key:"h2ping_use_tls"` // true unless set
	TLSServerName     string   `key:"tls_server_name"`
	TLSSkipVerify     bool     `key:"tls_skip_verify"`
	Args              []string `key:"args,script_args"`
	DockerContainerID string   `key:"docker_container_id"`
	// Normalize moves a Docker check's Args here, or else Muster 0.1 would run them on the node after a downgrade.
	ContainerArgs []string `key:"-"`
	TTL           time.Duration
	AliasNode     string `key:"alias_node"`
	AliasService  string `key:"alias_service"`

	Interval                       time.Duration
	Timeout                        time.Duration
	OutputMaxSize                  int           `key:"output_max_size"`
	SuccessBeforePassing           int           `key:"success_before_passing"`
	FailuresBeforeWarning          int           `key:"failures_before_warning"`
	FailuresBeforeCritical         int           `key:"failures_before_critical"`
	DeregisterCriticalServiceAfter time.Duration `key:"deregister_critical_service_after"`

	Unsupported `cbor:"-"`

	baseTLS func() *tls.Config // see WithTLS
}

// Unsupported holds the fields that are read only so that they can be refused by name.
type Unsupported struct {
	Script    string
	Shell     string
	OSService string `key:"os_service"`
	Scope
}

// A Scope is where Consul Enterprise would put an entry.
type Scope struct{ Namespace, Partition string }

// Validate refuses any but the default scope.
func (s Scope) Validate() error {
	if cmp.Or(s.Namespace, "default") != "default" || cmp.Or(s.Partition, "default") != "default" {
		return wire.BadRequest("Namespace and Partition must be empty or \"default\": Muster's Consul API has no others")
	}
	return nil
}

// Type returns the type of a normalized definition.
func (d *Definition) Type() Type {
	if types := d.types(); len(types) > 0 {
		return types[0]
	}
	return Maintenance
}

// RunsProgram reports whether the check runs a program, on the node or in a container.
func (d *Definition) RunsProgram() bool { return d.Type() == Script || d.Type() == Docker }

func (d *Definition) types() (types []Type) {
	add := func(t Type, is bool) {
		if is {
			types = append(types, t)
		}
	}
	add(HTTP, d.HTTP != "")
	add(TCP, d.TCP != "")
	add(UDP, d.UDP != "")
	add(GRPC, d.GRPC != "")
	add(H2Ping, d.H2Ping != "")
	add(Docker, len(d.ContainerArgs) > 0)
	add(Script, len(d.Args) > 0)
	add(TTL, d.TTL > 0)
	add(Alias, d.AliasNode != "" || d.AliasService != "")
	return types
}

// Normalize fills in defaults, and refuses a check that cannot be run.
func (d *Definition) Normalize() error {
	d.ID = cmp.Or(d.ID, d.CheckID, d.Name)
	d.CheckID = ""
	d.Name = cmp.Or(d.Name, d.ID)
	d.Status = cmp.Or(d.Status, catalog.Critical)
	d.FailuresBeforeWarning = cmp.Or(d.FailuresBeforeWarning, d.FailuresBeforeCritical)
	if d.DockerContainerID != "" && d.Args != nil {
		d.ContainerArgs = d.Args
		d.Args = nil
	}
	if d.ID == "" {
		return wire.BadRequest("Missing check name")
	}
	if problem := cmp.Or(d.Unsupported.problem(), d.problem(), d.targetProblem()); problem != "" {
		return wire.BadRequest("Invalid check %.200q: %s", d.ID, problem)
	}
	if d.Interval > 0 {
		d.Interval = max(d.Interval, MinInterval)
	}
	if d.DeregisterCriticalServiceAfter > 0 {
		d.DeregisterCriticalServiceAfter = max(d.DeregisterCriticalServiceAfter, MinCriticalTime)
	}
	err := cmp.Or(d.Validate(), catalog.ValidateName("check ID", d.ID), catalog.ValidateName("service ID", d.ServiceID))
	d.Unsupported = Unsupported{}
	return err
}

func (u *Unsupported) problem() string {
	switch {
	case u.Script != "":
		return `Script is not supported; use Args, as in ["sh", "-c", "..."]`
	case u.OSService != "":
		return `OSService is not supported; use Args, as in ["systemctl", "is-active", "..."]`
	}
	return ""
}

func (d *Definition) problem() string {
	polls := d.Type() != TTL && d.Type() != Alias
	switch {
	case d.DockerContainerID != "" && (len(d.ContainerArgs) == 0 || !containerName.MatchString(d.DockerContainerID)):
		return "DockerContainerID must be a container's name or ID, and needs Args"
	case len(d.types()) != 1:
		return "it needs exactly one of HTTP, TCP, UDP, GRPC, H2PING, Args, TTL and AliasService or AliasNode"
	case polls && d.Interval == 0:
		return "Interval must be > 0 for HTTP, TCP, UDP, GRPC, H2PING and script checks"
	case !polls && d.Interval != 0:
		return "a TTL or alias check has no Interval"
	case !d.Status.Valid():
		return "Status must be passing, warning or critical"
	case min(d.SuccessBeforePassing, d.FailuresBeforeWarning, d.FailuresBeforeCritical, d.OutputMaxSize) < 0:
		return "counts and sizes cannot be negative"
	case d.FailuresBeforeWarning > d.FailuresBeforeCritical:
		return "FailuresBeforeWarning cannot be higher than FailuresBeforeCritical"
	case d.ID == catalog.SerfCheckID || d.ID == MaintenanceID("") || strings.HasPrefix(d.ID, catalog.ServiceMaintenancePrefix):
		return "that ID is reserved"
	}
	return ""
}

// targetProblem says what is wrong with the check's URL or address. It quotes neither, since a URL may hold a password.
func (d *Definition) targetProblem() string {
	switch d.Type() {
	case HTTP:
		target, err := url.Parse(d.HTTP)
		if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
			return "HTTP must be a URL that starts with http:// or https://"
		}
		if _, err := http.NewRequest(d.Method, d.HTTP, nil); err != nil {
			return "Method is not an HTTP method"
		}
	case TCP, UDP, GRPC, H2Ping:
		address, _, _ := strings.Cut(d.GRPC, "/")
		if _, _, err := net.SplitHostPort(cmp.Or(d.TCP, d.UDP, d.H2Ping, address)); err != nil {
			return strings.ToUpper(string(d.Type())) + " must be a host and a port, as in localhost:8080"
		}
	}
	return ""
}
