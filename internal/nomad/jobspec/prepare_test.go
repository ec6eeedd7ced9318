package jobspec

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"pgregory.net/rapid"
)

// A jobParts is a small sound job with text added on lines 2, 4 and 8.
type jobParts struct{ job, group, task string }

func (s jobParts) source() []byte {
	return fmt.Appendf(nil, `job "shop" {
		%s
		group "web" {
			%s
			task "app" {
				driver = "raw_exec"
				config { command = "/bin/true" }
				%s
			}
		}
	}`, s.job, s.group, s.task)
}

func parseAndPrepare(t *testing.T, src []byte) ([]string, error) {
	t.Helper()
	warnings, err := Prepare(parsed(t, Input{Source: src}), DefaultLimits)
	if faults, ok := errors.AsType[Faults](err); ok {
		return warnings, faults.Locate("j", src)
	}
	return warnings, err
}

func TestFaultsNameTheirPlaceAndLine(t *testing.T) {
	service := func(body string) string { return "service {\nprovider = \"nomad\"\n" + body + "\n}" }
	for s, want := range map[jobParts]string{
		{task: `resources { memory = 1 }`}:                         `j:8: group "web", task "app": memory must be at least 10 MB, not 1`,
		{task: `resources { cpu = 9223372036854775807 }`}:          `cpu must be at most`,
		{task: `resources { memory_max = 200 }`}:                   `memory_max must be at least 300 MB`,
		{task: `logs { max_files = 30 }`}:                          `j:8: group "web", task "app": logs may take 300 MB`,
		{task: `kill_signal = "SIGNAL"`}:                           `kill_signal must name a signal`,
		{task: `lifecycle { hook = "prestart" }`}:                  `j:3: group "web": the group has no main task`,
		{task: `template { destination = "../../x" }`}:             `template 1: destination "../../x" escapes`,
		{task: `template { source = "/etc/passwd" }`}:              `source "/etc/passwd" escapes`,
		{task: `identity { change_mode = "signal" }`}:              `j:8: group "web", task "app", identity: change_signal must`,
		{task: `constraint { distinct_hosts = true }`}:             `distinct_hosts is only for a job or a group`,
		{task: `action "a" {}`}:                                    `action "a": command is missing`,
		{group: `count = -1`}:                                      `j:4: group "web": count must be at least 0`,
		{group: `count = 50001`}:                                   `count must be at most 50000`,
		{group: `task "APP" {}`}:                                   `differs only by case`,
		{group: `task "Alloc" {}`}:                                 `the name is taken`,
		{group: `task "a/b" {}`}:                                   `nor contain a slash`,
		{group: `scaling { min = 2 }`}:                             `scaling: max is missing`,
		{group: `restart { attempts = 200 }`}:                      `do not fit in an interval of 30m0s`,
		{group: `reschedule { attempts = 2 }`}:                     `attempts needs unlimited = false`,
		{group: "network {\nport \"a\" {}\nport \"a\" {}\n}"}:      `port "a": another port has the same label`,
		{group: service(`port = "http"`)}:                          `j:6: group "web", service 1: port "http" is not a port`,
		{group: service(`name = "a_b"`)}:                           `name "a_b" must be`,
		{group: service("check {}\ncheck {\ntype = \"x\"\n}")}:     `j:8: group "web", service 1, check 2: type must be http or tcp`,
		{job: `update { healthy_deadline = "1s" }`}:                `j:2: group "web", update: healthy_deadline 1s must be longer`,
		{job: `update { auto_promote = true }`}:                    `auto_promote needs canary`,
		{job: `id = "a/../b"`}:                                     `j:2: job ID "a/../b"`,
		{job: `id = "a b"`}:                                        `contains a space`,
		{job: `priority = 101`}:                                    `priority must be at most 100`,
		{job: `constraint { regexp = "(" }`}:                       `j:2: constraint 1: value is not a valid regexp`,
		{job: `affinity { version = "soon" }`}:                     `value is not a valid version`,
		{job: `periodic { cron = "@daily" }`}:                      `periodic is only for batch`,
		{job: `periodic { cron = "61 * * * *" }`}:                  `is not a valid schedule`,
		{job: `periodic { time_zone = "Mars" }`}:                   `"Mars" is not a known zone`,
		{job: `type = "batch"`, group: `update {}`}:                `update is not for batch jobs`,
		{job: `type = "system"`, group: `update { canary = 101 }`}: `100 percent of the nodes`,

		{job: `multiregion {}`}:                                                   `j:2: multiregion is not supported`,
		{group: `volume "v" {}`}:                                                  `j:4: group "web", volume "v": source must be the name`,
		{group: `network { mode = "overlay" }`}:                                   `mode must be one of`,
		{group: `disconnect { lost_after = "-1h" }`}:                              `lost_after must be at least`,
		{task: `artifact {}`}:                                                     `source is missing`,
		{task: `artifact { source = "hg::https://example.com/r" }`}:               `not from hg`,
		{task: `artifact { source = "http://example.com/a?archive=rar" }`}:        `unpacks only`,
		{task: `artifact { source = "http://example.com/a?checksum=sha256:00" }`}: `whole digest`,
		{task: `artifact { source = "http://example.com/a?filename=../b" }`}:      `no plain name`,
		{task: "resources {\ncores = 2\ncpu = 100\n}"}:                            `cpu and cores may not both be set`,
		{task: `resources { cores = -1 }`}:                                        `cores must be`,
		{task: `scaling "disk" {}`}:                                               `the label must be "cpu" or "mem"`,
		{task: `scaling {}`}:                                                      `needs the label "cpu" or "mem"`,
		{task: "scaling \"cpu\" {}\nscaling \"cpu\" {}"}:                          `another scaling block with this label`,
		{task: "scaling \"mem\" {\nmin = 2\nmax = 1\n}"}:                          `max 1 is less than min 2`,
	} {
		_, err := parseAndPrepare(t, s.source())
		mustFail(t, fmt.Sprint(s), err, want)
	}
}

func TestFaultsAreLocatedInJSON(t *testing.T) {
	_, err := parseAndPrepare(t, []byte(`{"Job": {"ID": "a", "TaskGroups": [
		{"Name": "first", "Tasks": [{"Name": "t", "Driver": "exec", "Config": {"command": "true"}}]},
		{"Name": "second", "Tasks": [{"Name": "t", "Driver": "raw_exec",
			"Config": {"command": "x", "agrs": []},
			"Resources": {"MemoryMB": 1}}]}]}}`))
	mustFail(t, "JSON", err, `j:4: group "second", task "t", config: raw_exec has no setting "agrs"; did you mean "args"?
j:5: group "second", task "t": memory must be`)
}

func TestWhatIsHarmlessGetsAtMostAWarning(t *testing.T) {
	for s, want := range map[jobParts]string{
		{}:                                      "",
		{group: "disconnect {}\nconsul {}"}:     "",
		{group: `network { mbits = 10 }`}:       `group "web", network 1: mbits is ignored: bandwidth is not scheduled`,
		{job: `update { stagger = "1s" }`}:      `group "web", update: stagger is ignored: max_parallel and min_healthy_time pace an update`,
		{group: `task "b" { driver = "qemu" }`}: `group "web", task "b": driver "qemu" is not one of Muster's, so no node will run the task: use docker, podman, exec, java or raw_exec`,
	} {
		if warnings, err := parseAndPrepare(t, s.source()); err != nil || strings.Join(warnings, "\n") != want {
			t.Errorf("%v: got %q, %v; want %q", s, warnings, err, want)
		}
	}
}

func TestARefusedJobStaysRefused(t *testing.T) {
	job := parsed(t, Input{Source: jobParts{group: `max_run_duration = "1h"`, task: "artifact {}\nkill_timeout = \"-1s\""}.source()})
	for range 2 {
		_, err := Prepare(job, DefaultLimits)
		if faults, _ := errors.AsType[Faults](err); len(faults) != 3 {
			t.Errorf("want three faults, got %v", err)
		}
	}
}

func TestDecodeRawExec(t *testing.T) {
	got, err := DecodeRawExec(map[string]any{"command": "sleep", "args": []any{1e6, "s"}, "denied_envvars": []string{"A*"}, "work_dir": "/srv"})
	if want := (RawExec{"sleep", []string{"1000000", "s"}, "/srv", []string{"A*"}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	_, err = DecodeRawExec(map[string]any{"args": "1", "oom_score_adj": 5})
	mustFail(t, "config", err, "args must be a list\noom_score_adj is not supported: Muster lacks this setting of raw_exec\ncommand is missing")
}

// honoured lists the fields that Muster acts on, by type.
var honoured = map[string]string{
	"Job": `Region Namespace ID Name Type Priority AllAtOnce Datacenters NodePool Constraints Affinities TaskGroups Update
		Spreads Periodic ParameterizedJob Reschedule Migrate Meta UI Stop`,
	"TaskGroup": `Disconnect StopAfterClientDisconnect MaxClientDisconnect PreventRescheduleOnLost Volumes Name Count Constraints Affinities Tasks Spreads RestartPolicy ReschedulePolicy EphemeralDisk Update Migrate
		Networks Meta Services ShutdownDelay Scaling`,
	"Task": `CSIPluginConfig VolumeMounts Name Driver User Lifecycle Config Constraints Affinities Env Services Resources RestartPolicy Meta KillTimeout
		LogConfig Templates DispatchPayload Leader ShutdownDelay KillSignal Kind Identity Identities Actions Artifacts Vault Secrets
		ScalingPolicies`,
	"TaskArtifact": "GetterSource GetterOptions GetterHeaders GetterMode GetterInsecure RelativeDest Chown",
	"Template": `SourcePath DestPath EmbeddedTmpl ChangeMode ChangeScript ChangeSignal Once Splay Perms Uid Gid LeftDelim
		RightDelim Envvars Wait ErrMissingKey`,
	"Action":                 "Name Command Args",
	"Affinity":               "LTarget RTarget Operand Weight",
	"ChangeScript":           "Command Args Timeout FailOnError RunOnFirstRender",
	"CheckRestart":           "Limit Grace IgnoreWarnings",
	"Constraint":             "LTarget RTarget Operand",
	"DisconnectStrategy":     "LostAfter StopOnClientAfter Replace Reconcile",
	"RequestedDevice":        "Name Count Constraints Affinities",
	"DispatchPayloadConfig":  "File",
	"EphemeralDisk":          "Migrate Sticky SizeMB",
	"JobUIConfig":            "Description Links",
	"JobUILink":              "Label URL",
	"LogConfig":              "MaxFiles MaxFileSizeMB Enabled Disabled",
	"MigrateStrategy":        "MaxParallel HealthCheck MinHealthyTime HealthyDeadline",
	"NetworkResource":        "Mode DNS Hostname CNI ReservedPorts DynamicPorts",
	"DNSConfig":              "Servers Searches Options",
	"CNIConfig":              "Args",
	"ParameterizedJobConfig": "Payload MetaRequired MetaOptional",
	"PeriodicConfig":         "Enabled Spec Specs SpecType ProhibitOverlap TimeZone",
	"Port":                   "Label Value To HostNetwork IgnoreCollision",
	"ReschedulePolicy":       "Attempts Interval Delay DelayFunction MaxDelay Unlimited",
	"Resources":              "CPU Cores Devices MemoryMB MemoryMaxMB SecretsMB Networks DiskMB", // disk is refused with advice of its own
	"RestartPolicy":          "Interval Attempts Delay Mode RenderTemplates",
	"ScalingPolicy":          "Min Max Policy Enabled Type",
	"Service":                "Name Tags CanaryTags PortLabel Address AddressMode Checks CheckRestart TaskName OnUpdate Provider Connect Identity Meta CanaryMeta TaggedAddresses Weights EnableTagOverride",
	"ServiceCheck": "Expose Name Type Path Protocol PortLabel AddressMode Interval Timeout TLSSkipVerify Header Method CheckRestart TaskName Body OnUpdate " +
		"Command Args GRPCService GRPCUseTLS InitialStatus Notes TLSServerName SuccessBeforePassing FailuresBeforeWarning FailuresBeforeCritical",
	"ServiceWeights":               "Passing Warning",
	"ConsulConnect":                "Native SidecarService SidecarTask Gateway",
	"ConsulGateway":                "Proxy Ingress Terminating Mesh",
	"ConsulGatewayProxy":           "ConnectTimeout EnvoyGatewayBindTaggedAddresses EnvoyGatewayBindAddresses EnvoyGatewayNoDefaultBind Config",
	"ConsulGatewayBindAddress":     "Name Address Port",
	"ConsulGatewayTLSConfig":       "Enabled TLSMinVersion TLSMaxVersion",
	"ConsulIngressConfigEntry":     "TLS Listeners",
	"ConsulIngressListener":        "Port Protocol Services",
	"ConsulIngressService":         "Name Hosts RequestHeaders ResponseHeaders MaxConnections MaxPendingRequests MaxConcurrentRequests",
	"ConsulHTTPHeaderModifiers":    "Add Set Remove",
	"ConsulTerminatingConfigEntry": "Services",
	"ConsulLinkedService":          "Name CAFile CertFile KeyFile SNI",
	"ConsulSidecarService":         "Tags Port Proxy DisableDefaultTCPCheck Meta",
	"ConsulProxy":                  "LocalServiceAddress LocalServicePort Upstreams Config Expose ExposeConfig TransparentProxy",
	"ConsulTransparentProxy":       "UID OutboundPort ExcludeInboundPorts ExcludeOutboundPorts ExcludeOutboundCIDRs ExcludeUIDs NoDNS",
	"ConsulExposeConfig":           "Paths Path",
	"ConsulExposePath":             "Path Protocol LocalPathPort ListenerPort",
	"ConsulMeshGateway":            "Mode",
	"ConsulUpstream":               "DestinationName DestinationType LocalBindPort LocalBindAddress Datacenter MeshGateway Config",
	"SidecarTask":                  "Name Driver Config Resources Meta KillTimeout LogConfig ShutdownDelay KillSignal",
	"Spread":                       "Attribute Weight SpreadTarget",
	"SpreadTarget":                 "Value Percent",
	"TaskLifecycle":                "Hook Sidecar",
	"UpdateStrategy":               "Stagger MaxParallel HealthCheck MinHealthyTime HealthyDeadline ProgressDeadline Canary AutoRevert AutoPromote",
	"Vault":                        "Role Namespace Cluster Env DisableFile ChangeMode ChangeSignal AllowTokenExpiration",
	"Secret":                       "Name Provider Path Config Env", // env is refused with advice of its own
	"WaitConfig":                   "Min Max",
	"WorkloadIdentity":             "Name Audience ChangeMode ChangeSignal Env File Filepath TTL",
	"VolumeMount":                  "Volume Destination ReadOnly PropagationMode SELinuxLabel",
	"VolumeRequest":                "Name Type Source ReadOnly Sticky AccessMode AttachmentMode MountOptions PerAlloc",
	"CSIMountOptions":              "FSType MountFlags",
	"TaskCSIPluginConfig":          "ID Type MountDir StagePublishBaseDir HealthTimeout",
}

func TestEveryFieldIsHonouredRefusedOrWarnedOf(t *testing.T) {
	met := nameSet{}
	var visit func(reflect.Type)
	visit = func(of reflect.Type) {
		switch of.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			visit(of.Elem())
		case reflect.Struct:
			for _, f := range fieldsOf(of).all {
				met[f.id] = true
				if f.kind == "" && f.Tag.Get("json") == "-" { // neither form of a job can set it
					continue
				}
				if slices.Contains(strings.Fields(honoured[of.Name()]), f.Name) {
					visit(f.Type)
				} else if _, listed := unsupportedFields[f.id]; !listed && !serverSet[f.id] {
					t.Errorf("%s would be accepted and do nothing: honour it, or add it to unsupportedFields", f.id)
				}
			}
		}
	}
	visit(reflect.TypeFor[api.Job]())
	for id := range unsupportedFields {
		if !met[id] {
			t.Errorf("unsupportedFields lists %s, which no job has", id)
		}
	}
}

// settable returns every place within v that a JSON document could fill.
func settable(v reflect.Value) []reflect.Value {
	all := []reflect.Value{v}
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			all = append(all, settable(v.Elem())...)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			all = append(all, settable(v.Field(i))...)
		}
	case reflect.Slice:
		for i := range v.Len() {
			all = append(all, settable(v.Index(i))...)
		}
	}
	return all
}

func damage(t *rapid.T, job *api.Job) {
	places := settable(reflect.ValueOf(job).Elem())
	switch v := places[rapid.Uint64().Draw(t, "place")*2654435761%uint64(len(places))]; {
	case rapid.IntRange(0, 2).Draw(t, "clear") == 0:
		v.SetZero()
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case v.Kind() == reflect.Slice:
		v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
	case v.Kind() == reflect.String:
		v.SetString(rapid.SampledFrom([]string{"x", "default", "batch", "system", "signal", "script", "../.."}).Draw(t, "text"))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(rapid.SampledFrom([]int64{-1, 1, 20, math.MaxInt64, math.MinInt64}).Draw(t, "number"))
	}
}

func TestAnyJobIsRefusedOrSettles(outer *testing.T) {
	var jobs []*api.Job
	for _, name := range samples {
		jobs = append(jobs, parsed(outer, Input{Source: read(outer, name+".nomad.hcl")}), sample(outer, name))
	}
	rapid.Check(outer, func(t *rapid.T) {
		job := Clone(rapid.SampledFrom(jobs).Draw(t, "job"))
		for range rapid.IntRange(1, 4).Draw(t, "damages") {
			damage(t, job)
		}
		if _, err := Prepare(job, DefaultLimits); err == nil {
			mustBePrepared(outer, job)
		}
	})
}
