package jobspec

import (
	"encoding/base64"
	"errors"
	"path"
	"strconv"
	"strings"
	"unicode"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/lib/pattern"
)

// A GitSource holds the options of an artifact from git.
type GitSource struct {
	Ref    string     // empty for the default branch
	Depth  int        // 0 for the whole history
	SSHKey acl.Secret // a private key, as in its file
}

// Neither git nor ssh can take one of these for an option, a refspec or a command.
var (
	gitRef  = pattern.New(`^[^-+\x00-\x20\x7f:*?\[\\][^\x00-\x20\x7f:*?\[\\]*$`)
	gitHost = pattern.New(`^[\w:][\w.:-]*$`)
	sshUser = pattern.New(`^(\w[\w.@-]*)?$`)
)

// UsesGit reports whether a group has an artifact that is known, before it is placed, to come from git.
func UsesGit(group *api.TaskGroup) bool {
	for _, task := range group.Tasks {
		for _, block := range task.Artifacts {
			if a, _, _ := readUnplacedArtifact(block); a.Getter == GetterGit {
				return true
			}
		}
	}
	return false
}

func (a *Artifact) readGit(options *artifactOptions) error {
	a.Git.Ref = options.take("ref")
	if a.Git.Ref != "" && !gitRef.MatchString(a.Git.Ref) {
		return errors.New("the ref must name a branch, a tag or a commit")
	}
	if text := options.take("depth"); text != "" {
		depth, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return errors.New("the depth must be a number of commits")
		}
		a.Git.Depth = int(depth)
	}
	key, err := base64.StdEncoding.DecodeString(options.takeBase64("sshkey"))
	if err != nil {
		return errors.New("the sshkey must be a private key's file in base64")
	}
	a.Git.SSHKey = acl.Secret(key)
	if a.Mode == ArtifactFile && a.Subdir == "" { // as in Nomad, the path then ends with the file's name
		a.Subdir = path.Base(a.URL.Path)
		a.URL.Path = path.Dir(a.URL.Path)
	}
	return a.checkGitURL()
}

func (a *Artifact) checkGitURL() error {
	user := a.URL.User.Username()
	password, _ := a.URL.User.Password()
	overHTTP := strings.HasPrefix(a.URL.Scheme, "http")
	switch {
	case !gitHost.MatchString(a.URL.Hostname()), !overHTTP && !sshUser.MatchString(user):
		return errors.New("the repository's host or user is not a valid name")
	case strings.ContainsFunc(user+password+a.URL.Path, unicode.IsControl):
		return errors.New("the repository's URL holds a control character")
	case !overHTTP && password != "", a.URL.Scheme == "git" && user != "":
		return errors.New("git takes a password only over http:// and https://; over SSH, use the option sshkey")
	case a.URL.Fragment != "":
		return errors.New("a repository's URL cannot hold a #: name a branch, a tag or a commit with the option ref")
	}
	return nil
}
