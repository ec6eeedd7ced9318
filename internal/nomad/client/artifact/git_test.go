//go:build linux

package artifact_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"muster/internal/nomad/client/artifact"
)

func needProgram(t *testing.T, name string) string {
	path, err := exec.LookPath(name)
	if err != nil {
		t.Skip(err)
	}
	return path
}

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_AUTHOR_NAME=x", "GIT_AUTHOR_EMAIL=x@example.com", "GIT_COMMITTER_NAME=x", "GIT_COMMITTER_EMAIL=x@example.com"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// repositories returns a directory with the repository r, whose conf/motd is "one" at the tag v1, "two" on main and "side" on side.
func repositories(t *testing.T) string {
	needProgram(t, "git")
	dir := t.TempDir()
	shell(t, dir, `git init -q -b main r; cd r; mkdir conf; printf one >conf/motd; printf x >run; chmod +x run
		git add .; git commit -qm one; git tag v1
		git checkout -qb side; printf side >conf/motd; git commit -qam side; git update-ref refs/pull/1/head side
		git checkout -q main; printf two >conf/motd; git commit -qam two`)
	return dir
}

func gitBackend(t *testing.T, dir string) http.Handler {
	return &cgi.Handler{
		Path: needProgram(t, "git"), Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"},
	}
}

func gitFetcher(t *testing.T) artifact.Fetcher {
	f := fetcher(t)
	f.Files = 200
	return f
}

func TestRefsAndFoldersOfARepository(t *testing.T) {
	dir := repositories(t)
	repository := "git::" + listen(t, gitBackend(t, dir).ServeHTTP) + "/r"
	first := shell(t, dir, "git -C r rev-parse v1")
	for rest, want := range map[string]string{
		"//conf":                             "motd -rw-r--r-- two",
		"//conf?ref=main":                    "motd -rw-r--r-- two",
		"//co*?ref=v1":                       "motd -rw-r--r-- one",
		"//conf?ref=side dir":                "motd -rw-r--r-- side",
		"//conf?ref=v1&depth=1":              "motd -rw-r--r-- one",
		"//conf?ref=" + first[:8]:            "motd -rw-r--r-- one",
		"//conf?depth=1&ref=" + first:        "motd -rw-r--r-- one",
		"//conf/motd?ref=refs/pull/1/head":   "motd -rw-r--r-- side",
		"/run file":                          "out -rwxr-xr-x x",
		"//conf?ref=absent":                  "!absent",
		"//absent":                           "!nothing named",
		"//run?checksum=" + sum("x", "file"): "out -rwxr-xr-x x",
		"//run?checksum=" + sum("y", "file"): "!checksum is",
	} {
		wantFetched(t, gitFetcher(t), repository+rest, want)
	}
}

func sum(content, mode string) string {
	return fmt.Sprintf("sha256:%x %s", sha256.Sum256([]byte(content)), mode)
}

func TestAWholeRepositoryComesWithItsSubmodulesAndNoPassword(t *testing.T) {
	dir := repositories(t)
	shell(t, dir, `git init -q -b main top; cd top; git -c protocol.file.allow=always submodule -q add ../r lib; git commit -qm one; git commit -qm two --allow-empty`)
	backend := gitBackend(t, dir)
	server := listen(t, func(w http.ResponseWriter, r *http.Request) {
		commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, file := range commands {
			command, _ := os.ReadFile(file)
			if !bytes.Contains(command, []byte("http://"+r.Host)) {
				continue
			}
			status, err := os.ReadFile(filepath.Join(filepath.Dir(file), "status"))
			if bytes.Contains(command, []byte("s3cret")) || err == nil && bytes.Contains(status, []byte("Uid:\t0\t")) {
				t.Errorf("%q holds the password, or runs as root", command)
			}
		}
		if user, password, _ := r.BasicAuth(); user != "deploy" || password != "s3cret '$x" {
			w.Header().Set("WWW-Authenticate", "Basic")
			http.Error(w, "wrong password "+password, http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	})
	as := func(password string) string {
		return strings.Replace(server, "http://", "git::http://deploy:"+password+"@", 1) + "/top?depth=1"
	}
	f := gitFetcher(t)
	for range 2 { // as after an attempt that was cut short
		must(t, fetch(t, f, api.TaskArtifact{GetterSource: new(as("s3cret%20%27%24x"))}))
	}
	got := shell(t, f.Dir.Alloc.Path("app/local"), "cat lib/conf/motd; git rev-list --count HEAD; git status --short; grep -r s3cret . || true")
	if got != "two1" {
		t.Errorf("the clone shows %q", got)
	}
	wantFetched(t, gitFetcher(t), as("s3cret"), "!Authentication failed")
}

func TestWhatARepositoryMayNotDo(t *testing.T) {
	dir := repositories(t)
	shell(t, dir, `git clone -q r linked; cd linked; ln -s /etc/passwd leak; git add .; git commit -qm link; cd ..
		git clone -q r local; cd local; git -c protocol.file.allow=always submodule -q add "file://$PWD/../r" lib; git commit -qm local; cd ..
		git clone -q r large; cd large; head -c 2000000 /dev/zero >zeros; git add .; git commit -qm large`)
	server := "git::" + listen(t, gitBackend(t, dir).ServeHTTP)
	wantFetched(t, gitFetcher(t), server+"/linked", "!outside the destination")
	wantFetched(t, gitFetcher(t), server+"/local", "!transport 'file' not allowed")
	wantFetched(t, gitFetcher(t), server+"/large//conf", "!unpacks to more than")
	wantFetched(t, fetcher(t), server+"/r//conf", "!more than 10 files")

	slow := gitFetcher(t)
	slow.GitTimeout = 200 * time.Millisecond
	silent := listen(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }) // it closes only once git's children are gone
	wantFetched(t, slow, "git::"+silent+"/r", "!client.artifact.git_timeout")

	t.Setenv("PATH", t.TempDir())
	wantFetched(t, gitFetcher(t), server+"/r", "!this node has no git")
}

func TestGitGetsOnlyTheVariablesThatAreLent(t *testing.T) {
	server := httptest.NewTLSServer(gitBackend(t, repositories(t)))
	defer server.Close()
	source := "git::" + server.URL + "/r//conf"
	t.Setenv("GIT_SSL_NO_VERIFY", "1")
	wantFetched(t, gitFetcher(t), source, "!certificate")
	lending := gitFetcher(t)
	lending.Variables = []string{"GIT_SSL_NO_VERIFY"}
	wantFetched(t, lending, source, "motd -rw-r--r-- two")
	insecure := gitFetcher(t)
	insecure.Insecure = true
	wantFetched(t, insecure, source, "motd -rw-r--r-- two")
}

func TestGitIsLentNothingUnderInsecure(t *testing.T) {
	backend := gitBackend(t, repositories(t))
	source := "git::" + listen(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Key") != "s3cret" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		backend.ServeHTTP(w, r)
	}) + "/r//conf"
	t.Setenv("GIT_CONFIG_PARAMETERS", "'http.extraHeader=X-Key: s3cret'")
	for insecure, want := range map[bool]string{false: "motd -rw-r--r-- two", true: "!403"} {
		f := gitFetcher(t)
		f.Variables = []string{"GIT_CONFIG_PARAMETERS"}
		f.Insecure = insecure
		wantFetched(t, f, source, want)
	}
}

func TestATMPDIRThatGitCannotEnterIsNamed(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("git runs as another user only under root")
	}
	needProgram(t, "git")
	f := gitFetcher(t)
	closed := t.TempDir()
	must(t, os.Chmod(closed, 0o700))
	t.Setenv("TMPDIR", closed)
	wantFetched(t, f, "git::http://127.0.0.1:1/r", "!enter the agent's TMPDIR")
}

// serveSSH serves one repository to one key, and returns its address and its line for known_hosts.
func serveSSH(t *testing.T, repository string, allowed ssh.PublicKey) (address, knownHost string) {
	hostKey, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	must(t, err)
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(key.Marshal(), allowed.Marshal()) {
			return nil, os.ErrPermission
		}
		return &ssh.Permissions{}, nil
	}}
	config.AddHostKey(hostKey)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if _, channels, requests, err := ssh.NewServerConn(conn, config); err == nil {
				go ssh.DiscardRequests(requests)
				for channel := range channels {
					uploadPack(channel, repository)
				}
			}
			_ = conn.Close()
		}
	}()
	address = listener.Addr().String()
	return address, knownhosts.Line([]string{address}, hostKey.PublicKey())
}

func uploadPack(offered ssh.NewChannel, repository string) {
	channel, requests, err := offered.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	for request := range requests {
		_ = request.Reply(request.Type == "exec", nil)
		if request.Type == "exec" {
			cmd := exec.Command("git", "upload-pack", repository)
			cmd.Stdin = channel
			cmd.Stdout = channel
			_ = cmd.Run()
			_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
			return
		}
	}
}

func TestGitOverSSH(t *testing.T) {
	needProgram(t, "ssh")
	_, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	public, err := ssh.NewPublicKey(private.Public())
	must(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	must(t, err)
	address, knownHost := serveSSH(t, filepath.Join(repositories(t), "r"), public)
	home := t.TempDir()
	t.Setenv("HOME", home)
	source := "git::ssh://git@" + address + "/r//conf"
	saved := strings.ReplaceAll(strings.TrimSpace(string(pem.EncodeToMemory(block))), "\n", "\r\n")
	withKey := source + "?sshkey=" + base64.StdEncoding.EncodeToString([]byte(saved))

	wantFetched(t, gitFetcher(t), withKey, "!ssh_known_hosts")
	must(t, os.Mkdir(filepath.Join(home, ".ssh"), 0o700))
	must(t, os.WriteFile(filepath.Join(home, ".ssh/known_hosts"), []byte(knownHost+"\n"), 0o600))
	must(t, os.WriteFile(filepath.Join(home, ".ssh/id_ed25519"), pem.EncodeToMemory(block), 0o600))
	wantFetched(t, gitFetcher(t), source, "!Permission denied")
	f := gitFetcher(t)
	wantFetched(t, f, withKey, "motd -rw-r--r-- two")
	left, _ := filepath.Glob(filepath.Join(os.TempDir(), fmt.Sprintf("muster-git-%.8x-*", sha256.Sum256([]byte(f.Dir.Alloc.Path("app"))))))
	if len(left) > 0 {
		t.Errorf("the key is left in %v", left)
	}
}
