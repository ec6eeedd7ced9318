//go:build clients

package clients_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

const shop = `
variable "release" {}
job "shop" {
  update { min_healthy_time = "100ms" }
  group "web" {
    network {
      port "http" {}
    }
    service {
      name     = "shop"
      provider = "nomad"
      port     = "http"
      tags     = ["traefik.enable=true"]
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "cat local/greeting; exec sleep 300"]
      }
      env { RELEASE = var.release }
      template {
        destination = "local/greeting"
        data        = "{{ with nomadVar \"nomad/jobs/shop\" }}{{ .word }}{{ end }} ${var.release}"
      }
      resources {
        cpu    = 300
        memory = 100
      }
    }
  }
}`

func TestNomadsOwnCommandLineAndTraefik(t *testing.T) {
	server, ports := agenttest.StartNomad(t, agenttest.NomadACL), agenttest.ReservePorts(t)
	server.BootstrapNomad()
	// Nothing listens where the node says that it does, so its files and commands are reached through the server.
	agenttest.RunNomad(t, agenttest.NomadACL, agenttest.NomadClient, agenttest.ServedBy(server.API),
		fmt.Sprintf(`advertise { http = %q }`, agenttest.Loopback(ports.DNS)))
	agenttest.Eventually(t, "the node", func() bool { return strings.Contains(server.Do(root, "GET", "/v1/nodes", nil).Body, `"ready"`) })
	defer func() { // tasks outlive their agent
		server.Do(root, "DELETE", "/v1/job/shop", nil).Want(http.StatusOK)
		agenttest.Eventually(t, "the task's end", func() bool {
			return strings.Contains(server.Do(root, "GET", "/v1/job/shop/summary", nil).Body, `"Running":0,"Starting":0`)
		})
	}()
	file, reader := write(t, "shop.nomad.hcl", shop), server.NomadToken("reader", `namespace "default" { policy = "read" }`)
	for _, step := range []struct {
		command string
		code    int
		pattern string
	}{
		{"server members", 0, `alive +true`},
		{"var put nomad/jobs/shop word=hello", 0, ``},
		{"job plan -var release=one " + file, 1, `\(1 create\)`},
		{"job run -token " + reader + " -var release=one " + file, 1, `to allow: namespace "default" { capabilities = \["submit-job"\] }`},
		{"job run -var release=one " + file, 0, `Deployment completed successfully`},
		{"job status shop", 0, `web +0 +run +running`},
		{"alloc logs -job shop", 0, `^hello one$`},
		{"alloc logs -token " + reader + " -job shop", 1, `lacks permission 'nomad.namespace:read-logs'`},
		{"alloc exec -i=false -t=false -job shop printenv RELEASE", 0, `^one\n$`},
		{"job plan -var release=two " + file, 1, `Env\[RELEASE\]: +"one" => "two"`},
		{"job run -var release=two " + file, 0, `Deployment completed successfully`},
		{"job history -p shop", 0, `(?s)Version += 1.*Version += 0`},
		{"service info shop", 0, `127.0.0.1:\d+ +\[traefik.enable=true\]`},
		{"node status", 0, `eligible +ready`},
	} {
		cmd := exec.Command("nomad", strings.Fields(step.command)...)
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "NOMAD_ADDR=" + server.URL(), "NOMAD_TOKEN=" + root, "CHECKPOINT_DISABLE=1"}
		out, err := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != step.code || !regexp.MustCompile(step.pattern).Match(out) {
			t.Fatalf("nomad %s: %v, want exit code %d and %s in\n%s", step.command, err, step.code, step.pattern, out)
		}
	}

	traefik := agenttest.Loopback(ports.HTTP)
	background(t, "traefik", "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false", "--api.insecure", "--entryPoints.traefik.address="+traefik,
		"--providers.nomad.endpoint.address="+server.URL(), "--providers.nomad.endpoint.token="+reader, "--providers.nomad.exposedByDefault=false")
	agenttest.Eventually(t, "Traefik's route", func() bool { return strings.Contains(get("http://"+traefik+"/api/http/services"), "shop@nomad") })
}
