//go:build linux

package client_test

import (
	"archive/zip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

func TestArtifactsAreRetriedFetchedOnceAndGivenUpAtAStop(t *testing.T) {
	t.Parallel()
	var asked atomic.Int32
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/never":
			<-r.Context().Done()
		case r.URL.Path != "/main.sh" || asked.Add(1) == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			fmt.Fprint(w, `echo fetched >>"$NOMAD_ALLOC_DIR/data/notes"`)
		}
	}))
	t.Cleanup(files.Close)
	from := func(path string) string { return fmt.Sprintf("artifact { source = %q }", files.URL+path) }
	s := start(t)

	s.submit("j", service, quickly, sh("main", ". local/main.sh; "+idle, from("/${NOMAD_TASK_NAME}.sh")))
	a := s.reaches("j", "running")
	wantIn(t, eventLog(a, "main"), "Downloading Artifacts", "answered 503")
	s.holds(a, notes, "fetched\n")
	s.put("/v1/client/allocation/"+a.ID+"/restart", nil).Want(200)
	s.holds(a, notes, "fetched\nfetched\n")
	wantEqual(t, "requests", asked.Load(), 2)

	s.submit("absent", batch, once, sh("main", "true", from("/absent")))
	wantIn(t, eventLog(s.ends("absent", "failed"), "main"), "Failed Artifact Download")

	s.submit("slow", batch, once, sh("main", "true", from("/never")))
	s.await("slow", "downloading", func(a *api.Allocation) bool {
		return a.TaskStates["main"] != nil && len(a.TaskStates["main"].Events) > 2
	})
	s.stop("slow")
	s.ends("slow", "complete")
}

func TestThePayloadIsNotWrittenAgainWhenADownloadIsRetried(t *testing.T) {
	t.Parallel()
	var available atomic.Bool
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !available.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(files.Close)
	s := start(t)
	s.submit("j", batch+"\nparameterized {}", "restart {\nattempts = 1000\ndelay = \"50ms\"\n}",
		sh("main", "cat local/input", `dispatch_payload { file = "input" }`, fmt.Sprintf("artifact { source = %q }", files.URL+"/file")))
	child, _, err := s.nomad.Jobs().Dispatch("j", nil, []byte("payload"), "", nil)
	must(t, err)
	a := s.awaitEvent(child.DispatchedJobID, "main", "answered 503")
	s.holds(a, "main/local/input", "payload")

	must(t, os.WriteFile(s.path(a, "main/local/input"), []byte("changed"), 0o644))
	a = s.reaches(child.DispatchedJobID, "pending")
	restarts := a.TaskStates["main"].Restarts
	s.await(child.DispatchedJobID, "tried again", func(a *api.Allocation) bool { return a.TaskStates["main"].Restarts > restarts+1 })
	available.Store(true)
	wantEqual(t, "output", s.read(s.ends(child.DispatchedJobID, "complete"), "alloc/logs/main.stdout.0"), "changed")
}

func TestAnArtifactFromGitWaitsForANodeThatHasGit(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	s, dirs := newSite(t)
	server := agenttest.StartNomad(t)
	agent := agenttest.NewNomadProcess(t, agenttest.NomadClient, dirs, agenttest.ServedBy(server.API))
	agent.Adjust = func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "PATH="+bin) }
	agent.Start()
	s.server, s.client, s.nomad = server.API, agent.API, server.Nomad("")
	s.submit("plain", batch, once, sh("main", "true"))
	s.ends("plain", "complete")

	s.submit("j", batch, once, sh("main", "true", `artifact { source = "git::http://127.0.0.1:1/r" }`))
	s.eventually("the cause to be given", func() bool {
		evals, _, _ := s.nomad.Jobs().Evaluations("j", nil)
		return slices.ContainsFunc(evals, func(e *api.Evaluation) bool {
			return e.FailedTGAllocs["g"] != nil && strings.Contains(fmt.Sprint(e.FailedTGAllocs["g"].ConstraintFiltered), "needs git")
		})
	})
	must(t, os.Symlink("/bin/false", filepath.Join(bin, "git")))
	wantIn(t, eventLog(s.ends("j", "failed"), "main"), "Downloading Artifacts")
}

func TestATaskRunsTheOneFileOfAnArchiveInS3(t *testing.T) {
	t.Parallel()
	bucket := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RequestURI() != "/bucket/app.zip" || !strings.Contains(r.Header.Get("Authorization"), "Credential=main/") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		archive := zip.NewWriter(w)
		member, _ := archive.Create("app-1.0/run.sh")
		fmt.Fprint(member, "echo fetched")
		_ = archive.Close()
	}))
	t.Cleanup(bucket.Close)
	as := func(keyID string) string {
		return fmt.Sprintf(`artifact {
			source = "s3::%s/bucket/app.zip"
			destination = "local/app"
			mode = "file"
			options {
				aws_access_key_id = %q
				aws_access_key_secret = "s3cret"
			}
		}`, bucket.URL, keyID)
	}
	s := start(t)
	s.submit("j", batch, once, sh("main", ". local/app", as("${NOMAD_TASK_NAME}")))
	s.submit("refused", batch, once, sh("main", "true", as("other")))
	wantEqual(t, "output", s.read(s.ends("j", "complete"), "alloc/logs/main.stdout.0"), "fetched\n")
	events := eventLog(s.ends("refused", "failed"), "main")
	wantIn(t, events, "answered 403")
	wantEqual(t, "the secret is in an event", strings.Contains(events, "s3cret"), false)
}
