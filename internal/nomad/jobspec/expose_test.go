package jobspec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
)

func exposedCheck(settings string) string {
	return "port = \"8080\"\ncheck {\nexpose = true\ninterval = \"1s\"\ntimeout = \"1s\"\n" + settings + "\n}\n"
}

// wantFaults requires each service's faults or warnings to hold its text.
func wantFaults(t *testing.T, wanted map[string]string) {
	t.Helper()
	for service, want := range wanted {
		if _, warnings, err := meshJob(t, service); !strings.Contains(fmt.Sprint(warnings, err), want) {
			t.Errorf("%s:\n got %v, %v\nwant %s", service, warnings, err, want)
		}
	}
}

// preparedTwice returns a job that a second Prepare leaves as it is.
func preparedTwice(t *testing.T, service string) *api.Job {
	t.Helper()
	job, _, err := meshJob(t, service)
	if err != nil {
		t.Fatal(err)
	}
	again := Clone(job)
	if _, err := Prepare(again, DefaultLimits); err != nil || !Same(job, again) {
		t.Fatalf("a second Prepare changed the job: %v", err)
	}
	return job
}

func TestAnExposedCheckGetsAPortAndAPath(t *testing.T) {
	group := preparedTwice(t, exposedCheck("type = \"http\"\npath = \"up?deep=1\"")+proxied("")).TaskGroups[0]
	_, hasPort := groupPort(group, CheckPort(group.Services[0], 0))
	if got, want := fmt.Sprint(hasPort, ExposedPaths(group.Services[0])), "true [{/up http 0 connect-expose-web-1}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestWhatCannotBeExposed(t *testing.T) {
	const http = "type = \"http\"\npath = \"/\"\n"
	wantFaults(t, map[string]string{
		exposedCheck(http):                                            "needs a service of the group with a sidecar_service",
		exposedCheck(`type = "tcp"`) + proxied(""):                    "is for http and grpc",
		exposedCheck(http+`protocol = "https"`) + proxied(""):         "does not go with TLS",
		exposedCheck(http+`port = "connect-proxy-web"`) + proxied(""): "which is in use",
		proxied("expose {\npath { path = \"up\" }\n}"):                "must start with a slash",
		proxied("expose {\npath { listener_port = \"none\" }\n}"):     `"none", which is not a port`,
	})
}
