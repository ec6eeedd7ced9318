package managed_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/auth/enrol"
	"muster/internal/nomad/jobspec"
)

func pairOf(t *testing.T, id enrol.Identity) tls.Certificate {
	key, err := x509.ParsePKCS8PrivateKey(id.Key)
	check(t, err)
	return tls.Certificate{Certificate: append([][]byte{id.Certificate}, id.Bundle.Authority.Chain...), PrivateKey: key}
}

// forged returns a server's certificate for a new key, as the holder of a server's files could make it.
func forged(t *testing.T, id enrol.Identity) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template, err := x509.ParseCertificate(id.Certificate)
	check(t, err)
	root, err := x509.ParseCertificate(id.Bundle.Authority.Root)
	check(t, err)
	caKey, err := x509.ParsePKCS8PrivateKey(id.Bundle.CAKey)
	check(t, err)
	cert, err := x509.CreateCertificate(rand.Reader, template, root, key.Public(), caKey)
	check(t, err)
	return tls.Certificate{Certificate: [][]byte{cert}, PrivateKey: key}
}

// openAPI connects to a server's cluster port as an agent does. It returns nil if the server does not answer in HTTP/2.
func openAPI(t *testing.T, server *exercise.Machine, own tls.Certificate) *tls.Conn {
	conn, err := tls.Dial("tcp", agenttest.Loopback(server.Ports.Cluster), &tls.Config{Certificates: []tls.Certificate{own}, InsecureSkipVerify: true})
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	const preface, settings = "HPRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	_, _ = conn.Write([]byte(preface + settings)) // the read shows a refusal
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return nil
	}
	return conn
}

func wantClosed(t *testing.T, conn *tls.Conn) {
	t.Helper()
	check(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("a connection from before the eviction is still open")
	}
}

// runTask runs a job on the only client, and returns its process's ID.
func runTask(t *testing.T, through *exercise.Machine) (pid int) {
	file := filepath.Join(t.TempDir(), "pid")
	job, err := jobspec.Parse(jobspec.Input{Source: fmt.Appendf(nil, `job "web" {
		group "web" {
			service { name = "web" }
			task "web" {
				driver = "raw_exec"
				config {
					command = "/bin/sh"
					args    = ["-c", "echo $$ > %s; exec sleep 120"]
				}
			}
		}
	}`, file)})
	check(t, err)
	_, _, err = through.Scheduler.Nomad(root).Jobs().Register(job, nil)
	check(t, err)
	agenttest.Eventually(t, "the task", func() bool {
		text, _ := os.ReadFile(file)
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid != 0
	})
	return pid
}

func isRunning(pid int) bool {
	process, err := os.FindProcess(pid)
	return err == nil && process.Signal(syscall.Signal(0)) == nil
}

func TestAnEvictedClientIsShutOutWithItsTasks(t *testing.T) {
	t.Parallel()
	first := exercise.NewMachine(t, "first", "").Init()
	web := add(t, first, "web", runsTasks)
	exercise.AwaitMembers(web)
	task := runTask(t, first)
	awaitDNS(t, web, "web.service.consul.")
	files := identityOf(t, web)
	open := openAPI(t, first, pairOf(t, files))
	if open == nil {
		t.Fatal("a member is refused")
	}
	refused(t, "from another machine")(web.Try("evict", "web"))
	refused(t, "only server")(web.Try("evict", "first"))
	refused(t, "No machine is named")(web.Try("evict", "nobody"))

	// The machine takes no part in its eviction.
	web.Kill()
	wantText(t, first.Run("evict", "WEB"), "The gossip key is replaced", "also replace")
	wantClosed(t, open)
	if openAPI(t, first, pairOf(t, files)) != nil {
		t.Error("the cluster port admits the evicted certificate")
	}
	first.Do(files.Bundle.DNSToken, "GET", "/v1/acl/token/self", nil).Want(http.StatusForbidden)
	for _, path := range []string{"/v1/agent/members", "/v1/catalog/nodes", "/v1/catalog/services"} {
		if body := first.Do(root, "GET", path, nil).Want(http.StatusOK).Body; strings.Contains(body, `"web"`) {
			t.Errorf("%s has %s", path, body)
		}
	}
	first.Scheduler.Do(root, "GET", "/v1/nodes", nil).Want(http.StatusOK, "[]")
	agenttest.Eventually(t, "the allocation to be lost", func() bool {
		return strings.Contains(first.Scheduler.Do(root, "GET", "/v1/allocations", nil).Body, `"ClientStatus":"lost"`)
	})
	agenttest.Eventually(t, "the old gossip key to go", func() bool {
		keys := identityOf(t, first).Bundle.GossipKeys
		return len(keys) == 1 && !bytes.Equal(keys[0], files.Bundle.GossipKeys[0])
	})

	web.Start()
	if code := web.Wait(); code != 1 || isRunning(task) {
		t.Errorf("the evicted agent ended with %d, and its task runs: %t", code, isRunning(task))
	}
	wantText(t, web.Log.String(), "was evicted")

	// The name is free for a new invitation.
	_, _, err := first.Scheduler.Nomad(root).Jobs().Deregister("web", true, nil)
	check(t, err)
	exercise.AwaitMembers(add(t, first, "web", noTasks))
}

// copyOf starts an agent with a machine's key, under another name and node ID.
func copyOf(t *testing.T, original, server *exercise.Machine, name, nodeID string) *exercise.Machine {
	id := identityOf(t, original)
	id.Name = name
	id.NodeID = nodeID
	m := exercise.NewMachine(t, name, "")
	m.Configure("z", fmt.Sprintf("node_name = %q, data_dir = %q, server = %t, retry_join = [%q]\ncluster { managed = true }, acl { enabled = true }\n%s",
		name, m.DataDir, id.Server, agenttest.Loopback(server.Ports.Gossip), noTasks))
	check(t, os.MkdirAll(filepath.Join(m.DataDir, enrol.Dir), 0o700))
	check(t, os.WriteFile(filepath.Join(m.DataDir, enrol.IdentityFile), id.Encode(), 0o600))
	m.Start()
	return m
}

func TestAMachinesKeyServesForNoOtherName(t *testing.T) {
	t.Parallel()
	first := exercise.NewMachine(t, "first", "").Init()
	group := first.Invite("-uses", "3")
	web := exercise.NewMachine(t, "web", noTasks).Join(group)
	db := exercise.NewMachine(t, "db", noTasks).Join(group)
	agenttest.Eventually(t, "the first server to save its keys", func() bool { return identityOf(t, first).ManagementToken == "" })

	falseDB := copyOf(t, web, first, "db", identityOf(t, db).NodeID)
	agenttest.Eventually(t, "the agent to start", func() bool { return strings.Contains(falseDB.Log.String(), "Muster is running") })
	agenttest.Eventually(t, "the client's requests to be refused", func() bool {
		return strings.Contains(falseDB.Do(root, "GET", "/v1/catalog/nodes", nil).Body, "joined under another name")
	})
	copyOf(t, first, first, "extra", uuid.NewString())
	agenttest.Eventually(t, "the leader to refuse the server", func() bool { return strings.Contains(first.Log.String(), "no machine has joined as a server") })
	for _, path := range []string{"/v1/operator/raft/configuration", "/v1/catalog/nodes"} {
		if body := first.Do(root, "GET", path, nil).Want(http.StatusOK).Body; strings.Contains(body, "extra") {
			t.Errorf("%s has %s", path, body)
		}
	}
	falseDB.Kill()
	wantText(t, first.Run("evict", "db"), "muster cluster revoke ")
}

func TestAnEvictedLeaderGetsNoNewKey(t *testing.T) {
	t.Parallel()
	first := exercise.NewMachine(t, "first", "").Init()
	second := add(t, first, "second", "", "-server")
	third := add(t, first, "third", "", "-server")
	web := add(t, first, "web", noTasks)
	exercise.AwaitMembers(first, second, third, web)
	files := identityOf(t, first)
	invitation := first.Invite("-server")
	open := openAPI(t, second, forged(t, files))
	if open == nil {
		t.Fatal("a certificate from the CA is refused")
	}

	wantText(t, web.Run("evict", "first"), "The CA and the gossip key are replaced", "Every invitation is revoked", "every management token")
	if first.Wait() != 1 {
		t.Error("the evicted agent did not fail")
	}
	wantClosed(t, open)
	for _, server := range []*exercise.Machine{second, third} {
		if openAPI(t, server, pairOf(t, files)) != nil || openAPI(t, server, forged(t, files)) != nil {
			t.Errorf("%s admits a certificate from the evicted server's files", server.Name)
		}
	}
	refused(t, "revoked")(exercise.NewMachine(t, "late", "").SetUp("join", invitation))
	exercise.AwaitMembers(second, third, web)
	writeThrough(t, httpsClient(t, web), second, third, web)()
	if _, listed := web.Members()["first"]; listed {
		t.Error("the evicted server is listed")
	}

	var current enrol.Bundle
	agenttest.Eventually(t, "the new keys on disk", func() bool {
		current = identityOf(t, second).Bundle
		return !bytes.Equal(current.GossipKeys[0], files.Bundle.GossipKeys[0])
	})
	log, err := os.ReadFile(filepath.Join(first.DataDir, "raft", "raft.db"))
	check(t, err)
	if !bytes.Contains(log, files.Bundle.CAKey) || bytes.Contains(log, current.CAKey) || bytes.Contains(log, current.GossipKeys[0]) {
		t.Error("the evicted server's log must hold the old keys, and not the new")
	}
}
