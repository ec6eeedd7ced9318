package artifact

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"muster/internal/nomad/jobspec"
)

// Names in a gitRunner's home.
const (
	cloneDir   = "clone"
	keyFile    = "key"
	knownHosts = "known_hosts"
)

const (
	nobody = 65534
	// maxGitOutput is how much of the end of git's output an error quotes.
	maxGitOutput = 1000
	// launcher limits each process to 4 GiB of data, since a small repository can describe a huge tree.
	launcher = `umask 022; ulimit -d 4194304 2>/dev/null; exec "$0" "$@"`
	// sshCommand reads no config and offers no key but the one that follows it.
	sshCommand = `ssh -F /dev/null -o BatchMode=yes -o StrictHostKeyChecking=yes -o UpdateHostKeys=no -o "UserKnownHostsFile=$MUSTER_GIT_HOME/` + knownHosts + `" `
	// credentialHelper takes the password from the environment, so that it is in no file and no argument: printf is part of the shell.
	credentialHelper = `!f() { printf 'username=%s\npassword=%s\n' "$MUSTER_GIT_USER" "$MUSTER_GIT_PASSWORD"; }; f`
)

// gitVariables are those that git always gets from the agent. With them it reaches the network as the agent's downloads do.
var gitVariables = []string{"PATH", "http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"}

// A gitRunner runs git for one artifact: in a temporary home, with none of the agent's config, and as nobody if the agent is root.
type gitRunner struct {
	program string
	remote  string // the repository's URL, without credentials
	dir     string // the agent's, so that nothing can take the place of the home in it
	root    *os.Root
	uid     int // -1 for the agent's
	flags   []string
	env     []string
	secrets []string
}

// HasGit reports whether the agent finds the program that artifacts from git need.
func HasGit() bool {
	_, err := exec.LookPath("git")
	return err == nil
}

func (f Fetcher) newGitRunner(a jobspec.Artifact) (*gitRunner, error) {
	program, err := exec.LookPath("git")
	if err != nil {
		return nil, errors.New("this node has no git program in the agent's PATH: install git on it")
	}
	g := &gitRunner{program: program, uid: -1}
	if os.Geteuid() == 0 {
		g.uid = nobody
	}
	// The allocation's directory will not do: the file API reads it, and git's user may be unable to reach it.
	prefix := fmt.Sprintf("muster-git-%.8x-", sha256.Sum256([]byte(f.Dir.Alloc.Path(f.Dir.Name))))
	abandoned, _ := filepath.Glob(filepath.Join(os.TempDir(), prefix+"*"))
	for _, dir := range abandoned { // by an agent that was killed while it fetched for this task
		_ = os.RemoveAll(dir)
	}
	if g.dir, err = os.MkdirTemp("", prefix); err != nil {
		return nil, err
	}
	if err := g.makeHome(a.Git); err != nil {
		g.close()
		return nil, err
	}
	g.configure(f, a)
	return g, nil
}

func (g *gitRunner) home() string { return filepath.Join(g.dir, "home") }

func (g *gitRunner) makeHome(source jobspec.GitSource) (err error) {
	if err := os.Mkdir(g.home(), 0o700); err != nil {
		return err
	}
	if g.root, err = os.OpenRoot(g.home()); err != nil {
		return err
	}
	// Nomad's operators list hosts' keys in the agent's file as well as in the system's. They are no credentials.
	var hosts []byte
	if home, err := os.UserHomeDir(); err == nil {
		hosts, err = os.ReadFile(filepath.Join(home, ".ssh", knownHosts))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	// ssh refuses a key with carriage returns, or without a last newline.
	key := strings.ReplaceAll(source.SSHKey.Reveal(), "\r", "") + "\n"
	for name, content := range map[string][]byte{knownHosts: hosts, keyFile: []byte(key)} {
		if err := g.root.WriteFile(name, content, 0o600); err != nil {
			return err
		}
		if err := g.root.Lchown(name, g.uid, g.uid); err != nil {
			return err
		}
	}
	if err := os.Chown(g.home(), g.uid, g.uid); err != nil {
		return err
	}
	return os.Chmod(g.dir, 0o711)
}

// configure sets the remote, the flags and the environment. Of two values for one variable, the later counts.
func (g *gitRunner) configure(f Fetcher, a jobspec.Artifact) {
	g.flags = []string{"-c", "core.hooksPath=/dev/null", "-c", "fetch.unpackLimit=1", "-c", "gc.auto=0", "-c", "maintenance.auto=false"}
	g.env = []string{"HOME=" + g.home(), "GIT_CONFIG_NOSYSTEM=1", "GIT_SSH_COMMAND=" + sshCommand + "-o IdentityFile=none"}
	if file := os.Getenv("SSL_CERT_FILE"); file != "" {
		g.env = append(g.env, "GIT_SSL_CAINFO="+file)
	}
	inherited := gitVariables
	if !f.Insecure { // a job must not have the node's credentials sent to a server that nothing has verified
		inherited = slices.Concat(gitVariables, f.Variables)
	}
	for _, name := range inherited {
		if value, set := os.LookupEnv(name); set {
			g.env = append(g.env, name+"="+value)
		}
	}
	// The list of protocols binds submodules and redirects too.
	g.env = append(g.env, "GIT_ALLOW_PROTOCOL=https:http:ssh:git", "GIT_TERMINAL_PROMPT=0", "LC_ALL=C", "MUSTER_GIT_HOME="+g.home())
	if a.Git.SSHKey != "" {
		g.env = append(g.env, "GIT_SSH_COMMAND="+sshCommand+`-o IdentitiesOnly=yes -i "$MUSTER_GIT_HOME/`+keyFile+`"`)
	}
	if f.Insecure {
		g.flags = append(g.flags, "-c", "http.sslVerify=false")
	}
	remote := *a.URL
	if remote.User != nil && remote.Scheme != "ssh" {
		user := remote.User.Username()
		password, _ := remote.User.Password()
		remote.User = nil
		helper := "credential." + remote.Scheme + "://" + remote.Host + ".helper="
		g.flags = append(g.flags, "-c", helper, "-c", helper+credentialHelper) // the empty one sets any lent helper aside
		g.env = append(g.env, "MUSTER_GIT_USER="+user, "MUSTER_GIT_PASSWORD="+password)
		g.secrets = []string{password, user} // a token often stands in the user's place
	}
	g.remote = remote.String()
}

func (g *gitRunner) run(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, "/bin/sh", slices.Concat([]string{"-c", launcher, g.program}, g.flags, args)...)
	output := &tailWriter{}
	cmd.Dir = g.home()
	cmd.Env = g.env
	cmd.Stderr = output
	cmd.WaitDelay = time.Second
	err := runAs(cmd, g.uid)
	if err == nil {
		return nil
	}
	if errors.Is(err, fs.ErrPermission) && g.uid == nobody {
		return fmt.Errorf("git could not start: the user nobody must be able to enter the agent's TMPDIR, %s", filepath.Dir(g.dir))
	}
	text := string(output.tail)
	for _, secret := range g.secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	text = strings.Join(strings.Fields(text[max(len(text)-maxGitOutput, 0):]), " ")
	if strings.Contains(text, "Host key verification failed") {
		text += " Add the host's key to /etc/ssh/ssh_known_hosts on the node."
	}
	return fmt.Errorf("git failed (%w): %q", err, text)
}

func (g *gitRunner) close() {
	if g.root != nil {
		_ = g.root.Close()
	}
	_ = os.RemoveAll(g.dir)
}

// A tailWriter keeps the end of what it is given. It keeps more than is quoted, so that the cut does not split a secret before it is redacted.
type tailWriter struct{ tail []byte }

func (w *tailWriter) Write(p []byte) (int, error) {
	w.tail = append(w.tail, p...)
	w.tail = w.tail[max(len(w.tail)-16*maxGitOutput, 0):]
	return len(p), nil
}
