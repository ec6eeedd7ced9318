//go:build linux

package client_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

func TestFilesCannotLeadToSecretsOrOutOfTheAllocation(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("j", service, sh("main", "echo hush > secrets/x; echo hush > private/x; cd local; echo '<html>plain' > page; ln -s page near; "+
		"ln -s ../secrets dir; ln -s $NOMAD_SECRETS_DIR/x file; ln -s "+s.dir+" out; ln -s loop loop; mkfifo pipe; "+note("ready")+idle))
	a := s.reaches("j", "running")
	s.holds(a, notes, "ready\n")
	at := func(verb, path string) string {
		return "/v1/client/fs/" + verb + "/" + a.ID + "?path=" + url.QueryEscape(path)
	}

	for path, status := range map[string]int{
		"main/secrets/x": 403, "main/private/x": 403, "main/SECRETS/x": 403, "//main/./local/../secrets/x": 403, "main/secrets": 403, "main/secrets/absent": 403,
		"main/local/dir/x": 403, "main/local/dir/absent": 403, "main/local/file": 403,
		"../" + a.ID + "/main/secrets/x": 400, "main/local/out": 404, "main/local/loop": 404, "absent": 404, "main/local/\x00": 404,
	} {
		for _, verb := range []string{"ls", "stat", "cat", "readat", "stream"} {
			s.get(at(verb, path)).Want(status)
		}
	}
	for _, verb := range []string{"ls", "cat", "stream"} {
		s.get(at(verb, "main/local/pipe")).Want(400)
	}
	s.get(at("stat", "main/local/pipe")).Want(200, `"FileMode":"p`)
	s.get(at("ls", "/")).Want(200, `"Name":"alloc"`, `"Name":"main"`)
	s.get(at("cat", "main")).Want(400, "not a regular file")
	page := s.get(at("cat", "main/local/near")).Want(200, "<html>plain")
	wantEqual(t, "content type", page.Header.Get("Content-Type"), "text/plain; charset=utf-8")
	wantEqual(t, "a part", s.get(at("readat", "main/local/page")+"&offset=1&limit=4").Body, "html")
}

// follow opens a stream on the client.
func (s *site) follow(secret, path string) io.Reader {
	request, err := http.NewRequestWithContext(s.Context(), http.MethodGet, s.client.URL()+path, nil)
	must(s.T, err)
	request.Header.Set("X-Nomad-Token", secret)
	reply, err := http.DefaultTransport.RoundTrip(request) //nolint:bodyclose // it ends with the test
	must(s.T, err)
	wantEqual(s.T, "status", reply.StatusCode, 200)
	return reply.Body
}

func TestLogsRotateAndAreReadAcrossTheirFiles(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("j", batch, sh("main", "echo first; "+awaitNote("go")+"seq 400000", "logs {\nmax_files = 5\nmax_file_size = 1\n}"),
		sh("short", "seq 500000", "logs {\nmax_files = 2\nmax_file_size = 1\n}"), sh("silent", "echo x", "logs { disabled = true }"))
	a := s.await("j", "running", func(a *api.Allocation) bool {
		return a.TaskStates["main"] != nil && a.TaskStates["main"].State == "running"
	})
	logs := "/v1/client/fs/logs/" + a.ID + "?type=stdout&plain=true&task="
	followed := s.follow("", logs+"main&follow=true")
	must(t, os.WriteFile(s.path(a, notes), []byte("go\n"), 0o644))
	want := []byte("first\n")
	for n := range 400_000 {
		want = fmt.Appendln(want, n+1)
	}
	got := make([]byte, len(want))
	_, err := io.ReadFull(followed, got)
	must(t, err)
	wantEqual(t, "the followed log is whole", bytes.Equal(got, want), true)
	s.ends("j", "complete")

	frames, failures := s.nomad.AllocFS().Logs(a, false, "main", "stdout", "end", 1_500_000, nil, nil)
	got, err = io.ReadAll(api.NewFrameReader(frames, failures, make(chan struct{})))
	must(t, err)
	wantEqual(t, "the log's end is whole", bytes.Equal(got, want[len(want)-1_500_000:]), true)

	wantEqual(t, "a file past max_files", s.read(a, "alloc/logs/short.stdout.1"), "")
	wantEqual(t, "the kept files", s.get(logs+"short").Body, s.read(a, "alloc/logs/short.stdout.2")+s.read(a, "alloc/logs/short.stdout.3"))
	wantEqual(t, "the last line", s.get(logs+"short&origin=end&offset=7").Body, "500000\n")
	wantEqual(t, "0 from the end", s.get(logs+"short&origin=end&offset=0").Body == s.get(logs+"short").Body, true)
	s.get(logs+"silent").Want(404, "logs disabled")
	s.get(logs+"../main").Want(400, "unknown task")

	s.get("/v1/client/allocation/" + a.ID + "/gc").Want(200)
	got, err = io.ReadAll(followed)
	wantEqual(t, "the rest of the stream", fmt.Sprint(len(got), err), "0 <nil>")
}

func TestAStreamTellsOfTruncationAndDeletion(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("j", service, sh("main", note("first")+idle))
	a := s.reaches("j", "running")
	s.holds(a, notes, "first\n")
	frames, _ := s.nomad.AllocFS().Stream(a, notes, "start", 2, nil, nil)
	wantEqual(t, "data", string((<-frames).Data), "rst\n")
	must(t, os.Truncate(s.path(a, notes), 0))
	wantEqual(t, "event", (<-frames).FileEvent, "file truncated")
	must(t, os.Remove(s.path(a, notes)))
	wantEqual(t, "event", (<-frames).FileEvent, "file deleted")
}

func TestExec(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("j", service, sh("main", idle, "env { WHO = \"task\" }", "action \"greet\" {\ncommand = \"echo\"\nargs = [\"${NOMAD_TASK_NAME}\"]\n}"))
	a := s.reaches("j", "running")
	var out, errs bytes.Buffer
	input := strings.Repeat("x", 300_000)
	code, err := s.nomad.Allocations().Exec(t.Context(), a, "main", false, []string{"sh", "-c", "cat; echo $WHO >&2; sleep 600 & echo $! > local/pids; exit 7"},
		strings.NewReader(input), &out, &errs, nil, nil)
	must(t, err)
	wantEqual(t, "result", fmt.Sprint(code, out.String() == input, " ", errs.String()), "7 true task\n")
	left := s.pids(a, "main/local/pids", 1)[0]
	s.eventually("what the command left to end", func() bool { return !alive(left) })

	out.Reset()
	sizes := make(chan api.TerminalSize, 1)
	sizes <- api.TerminalSize{Height: 31, Width: 97}
	code, err = s.nomad.Allocations().Exec(t.Context(), a, "main", true, []string{"sh", "-c", `until [ "$(stty size)" = "31 97" ]; do sleep 0.02; done; tty`},
		strings.NewReader(""), &out, &errs, sizes, nil)
	must(t, err)
	wantIn(t, fmt.Sprint(code, " ", out.String()), "0 ", "/dev/pts/")

	out.Reset()
	_, err = s.nomad.Jobs().ActionExec(t.Context(), a, "j", "main", false, nil, "greet", strings.NewReader(""), &out, &errs, nil, nil)
	must(t, err)
	wantEqual(t, "the action's output", out.String(), "main\n")
	_, err = s.nomad.Allocations().Exec(t.Context(), a, "main", false, []string{"no-such-program"}, strings.NewReader(""), &out, &errs, nil, nil)
	wantIn(t, fmt.Sprint(err), "found no executable file")
	s.get("/v1/job/other/action?action=greet&allocID="+a.ID).Want(400, "does not belong")
}

func TestRemoteExecCanBeDisabled(t *testing.T) {
	t.Parallel()
	s := start(t, `client { disable_remote_exec = true }`)
	s.submit("j", service, sh("main", idle))
	s.get("/v1/client/allocation/"+s.reaches("j", "running").ID+`/exec?command=["true"]`).Want(403, "disable_remote_exec")
}

func TestRoutesCheckTheAllocationsOwnNamespace(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.NomadACL)
	s.submit("j", service, sh("main", "echo up; "+idle))
	a := s.reaches("j", "running")
	token := func(name, namespace string, capabilities ...string) string {
		return s.server.NomadToken(name, fmt.Sprintf(`namespace %q { capabilities = ["%s"] }`, namespace, strings.Join(capabilities, `","`)))
	}
	all := []string{"read-job", "read-fs", "read-logs", "alloc-lifecycle", "submit-job", "alloc-exec", "alloc-node-exec"}
	elsewhere, reader := token("elsewhere", "other", all...), token("reader", "default", "read-job")
	for route, missing := range map[string]string{
		"GET fs/ls/%s": "read-fs", "GET fs/stat/%s": "read-fs", "GET fs/cat/%s": "read-fs", "GET fs/readat/%s": "read-fs", "GET fs/stream/%s": "read-fs",
		"GET fs/logs/%s": "read-logs", "PUT allocation/%s/restart": "alloc-lifecycle", "PUT allocation/%s/signal": "alloc-lifecycle",
		"GET allocation/%s/gc": "submit-job", "GET allocation/%s/exec": "alloc-exec", "GET allocation/%s/stats": "", "GET allocation/%s/checks": "",
	} {
		method, path, _ := strings.Cut(fmt.Sprintf(route, a.ID), " ")
		s.client.Do(elsewhere, method, "/v1/client/"+path+"?namespace=other", nil).Want(404, "alloc not found")
		if reply := s.client.Do(reader, method, "/v1/client/"+path, nil); missing == "" {
			reply.Want(200)
		} else {
			reply.Want(403, missing, "to allow:")
		}
	}
	s.client.Do(token("exec", "default", "alloc-exec"), "GET", "/v1/client/allocation/"+a.ID+`/exec?command=["true"]`, nil).Want(403, "alloc-node-exec")

	// Open streams end with the rights that opened them.
	secret := token("passing", "default", all...)
	logs := s.follow(secret, "/v1/client/fs/logs/"+a.ID+"?type=stdout&follow=true&plain=true")
	_, err := io.ReadFull(logs, make([]byte, len("up\n")))
	must(t, err)
	session := make(chan error)
	go func() {
		_, err := s.client.Nomad(secret).Allocations().Exec(t.Context(), a, "main", false, []string{"sh", "-c", "echo $$ > local/pids; " + idle},
			strings.NewReader(""), io.Discard, io.Discard, nil, nil)
		session <- err
	}()
	pid := s.pids(a, "main/local/pids", 1)[0]
	s.server.Do(agenttest.Root, "DELETE", "/v1/acl/policy/passing", nil).Want(200)
	_, err = io.ReadAll(logs)
	wantEqual(t, "the stream's end", err, io.ErrUnexpectedEOF)
	wantIn(t, fmt.Sprint(<-session), "Permission denied")
	wantEqual(t, "the command lives", alive(pid), false)
}
