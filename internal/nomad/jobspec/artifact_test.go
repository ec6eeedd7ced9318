package jobspec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// artifactBlock makes a prepared block from a source, which a space and a mode may follow.
func artifactBlock(text string) *api.TaskArtifact {
	source, mode, _ := strings.Cut(text, " ")
	return &api.TaskArtifact{GetterSource: &source, GetterMode: new(cmp.Or(mode, ArtifactAny)), RelativeDest: new("local/x")}
}

func asWritten(text string) string { return text }

var artifactSources = map[string]string{
	"https://h/a//b?x=%2f&archive=false":                      "HTTP https://h/a//b?x=%2f",
	"https://h/a.tar.zst//app-*/bin":                          "HTTP https://h/a.tar.zst app-*/bin",
	"https://b.s3.amazonaws.com/k?X-Amz-Signature=1":          "HTTP https://b.s3.amazonaws.com/k?X-Amz-Signature=1",
	"git::https://h/r.git//a/b/?ref=v1&depth=2":               "git https://h/r.git a/b v1 2",
	"git::https://h/r.git/motd file":                          "git https://h/r.git motd 0",
	"git://h/r":                                               "git git://h/r 0",
	"git::ssh://me@h:2222/r":                                  "git ssh://me@h:2222/r 0",
	"git@h:team/r.git//conf?ref=main":                         "git ssh://git@h/team/r.git conf main 0",
	"git::me@h/team/r":                                        "git ssh://me@h/team/r 0",
	"github.com/o/r":                                          "git https://github.com/o/r.git 0",
	"git::github.com/o/r.git/a/b?ref=v1":                      "git https://github.com/o/r.git a/b v1 0",
	"gitlab.com/group/team/r//a":                              "git https://gitlab.com/group/team/r.git a 0",
	"s3::https://s3.amazonaws.com/b/k":                        "S3 b k",
	"s3::https://s3-eu-west-1.amazonaws.com/b/a/k?version=7":  "S3 b a/k eu-west-1 7",
	"my.b.s3.us-gov-west-1.amazonaws.com/k":                   "S3 my.b k us-gov-west-1",
	"s3://b.s3-eu-west-1.amazonaws.com/k.tgz//bin":            "S3 b k.tgz eu-west-1 bin",
	"s3://b/k?region=eu-west-2":                               "S3 b k eu-west-2",
	"s3://minio.example:9000/b/k":                             "S3 https://minio.example:9000 b k",
	"s3::http://s3.amazonaws.com.example/b/k":                 "S3 http://s3.amazonaws.com.example b k",
	"gcs::https://www.googleapis.com/storage/v1/b/a/k.zip#12": "GCS b a/k.zip 12",
	"www.googleapis.com/storage/v1/b":                         "GCS b",
	"gcs::https://storage.googleapis.com/b/k":                 "GCS b k",
	"gs://b.example/k":                                        "GCS b.example k",
}

func TestArtifactSources(t *testing.T) {
	for source, want := range artifactSources {
		a, err := ReadArtifact(artifactBlock(source), asWritten)
		o := a.Object
		got := fmt.Sprintln(a.Getter, o.Endpoint, o.Bucket, o.Key, o.Region, o.Version, a.Subdir)
		switch a.Getter {
		case GetterHTTP:
			got = fmt.Sprintln(a.Getter, a.URL, a.Subdir)
		case GetterGit:
			got = fmt.Sprintln(a.Getter, a.URL, a.Subdir, a.Git.Ref, a.Git.Depth)
		}
		if got = strings.Join(strings.Fields(got), " "); err != nil || got != want {
			t.Errorf("%s gave %q and %v, want %q", source, got, err, want)
		}
	}
}

func TestArtifactSourcesThatAreRefused(t *testing.T) {
	for source, want := range map[string]string{
		"file:///etc/passwd":                      "node's own files",
		"git::file:///srv/r":                      "node's own files",
		"hg::https://h/r":                         "not from hg",
		"/etc/passwd":                             "local path",
		"git::/srv/r":                             "local path",
		"git::ext::sh":                            "local path",
		"git::ssh://-oProxyCommand=x/r":           "not a valid name",
		"git::ssh://-F@h/r":                       "not a valid name",
		"git::ssh://me:s3cret@h/r":                "sshkey",
		"git::https://me:s3cret%0a@h/r":           "control character",
		"git::https://h/r?ref=--upload-pack=x":    "the ref",
		"git::https://h/r?depth=-1":               "the depth",
		"git::https://h/r#main":                   "the option ref",
		"git::https://h/r//../x":                  "stays inside",
		"git@h:r?sshkey=s3cret!":                  "base64",
		"git::https://h/r?checksum=md5:0":         "of one file",
		"s3://b/k/?checksum=md5:0":                "of one file",
		"s3://b/k?aws_profile=ops":                "aws_profile",
		"s3://b/k?aws_access_key_secret=s3cret":   "go together",
		"s3://b/k?region=x.example/":              "the region",
		"s3::https://s3.amazonaws.com/":           "no valid bucket",
		"gs://b/k/ file":                          "does not fit a folder",
		"https://h/a dir":                         "needs an archive",
		"https://h/a.zip//b?archive=false&s3cret": "needs an archive",
	} {
		_, err := ReadArtifact(artifactBlock(source), asWritten)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s gave %v, want %q", source, err, want)
		}
	}
}

func TestArtifactsThatNeedAnUpgradedNode(t *testing.T) {
	for source, want := range map[string]bool{
		"https://h/a.tgz": false, "https://h/a.gz file": false, "https://h/a//b": false, "https://h/a.xz?archive=false": false, "${meta.url}": false,
		"github.com/o/r": true, "git::https://${meta.host}/r": true, "s3::${meta.url}": true, "gs://b/k": true, "http::https://h/a": true,
		"https://h/a.txz": true, "${meta.base}/a.zst": true, "https://h/a.zip file": true, "https://h/a.zip//b": true,
		"https://h/a.zip?archive=true": true, "https://h/a?archive=${meta.format}": false,
	} {
		task := &api.Task{Artifacts: []*api.TaskArtifact{artifactBlock(source), {}}}
		needs := slices.ContainsFunc(store.FeaturesOf(task), func(f store.Feature) bool { return f.Level == store.Level2 })
		if needs != want {
			t.Errorf("%s needs level 2: %v, want %v", source, needs, want)
		}
	}
}

func TestWhatAnArtifactIgnoresIsWarnedOf(t *testing.T) {
	for block, want := range map[string]string{
		`source = "github.com/o/r?shallow=1"`:                `ignores the option "shallow"`,
		"source = \"github.com/o/r\"\nheaders { X = \"y\" }": "ignores headers",
		`source = "https://h/a.zip?filename=b"`:              `ignores the option "filename"`,
		`source = "https://h/a.zip?archive=true"`:            "unpacks nothing",
	} {
		warnings, err := Prepare(parsed(t, Input{Source: jobParts{task: "artifact {\n" + block + "\n}"}.source()}), DefaultLimits)
		if err != nil || !strings.Contains(fmt.Sprint(warnings), want) {
			t.Errorf("%s gave %v and %v, want %q", block, warnings, err, want)
		}
	}
}

func FuzzArtifactSource(f *testing.F) {
	for source := range artifactSources {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		a, err := ReadArtifact(artifactBlock(source), asWritten)
		if err != nil {
			return
		}
		local := !slices.Contains([]string{"http", "https", "ssh", "git", "s3", "gs", "gcs"}, a.URL.Scheme) || a.URL.Host == ""
		if local || strings.HasPrefix(a.Git.Ref, "-") || a.Getter != GetterHTTP && a.URL.RawQuery != "" {
			t.Errorf("%q gave %v at %q", source, a.URL, a.Git.Ref)
		}
	})
}
