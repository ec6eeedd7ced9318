package ui

import (
	"net/url"
	"strings"
	"testing"
)

func TestLinksForConsulsAndNomadsUIs(t *testing.T) {
	for link, want := range map[string]string{
		"dc1/services":                          "services?datacenter=dc1",
		"dc1/services/web/topology":             "services/web?datacenter=dc1",
		"dc1/services/a%2Fb%3F%2541":            "services/a%2Fb%3F%2541?datacenter=dc1",
		"dc2/services/web/instances":            "services/web?datacenter=dc2",
		"dc1/services/web/instances/n1/web-1/x": "services/web?datacenter=dc1&q=n1+web-1",
		"dc1/nodes/n1/health-checks":            "nodes/n1?datacenter=dc1",
		"dc1/kv":                                "keys/?datacenter=dc1",
		"dc1/kv/a/":                             "keys/a/?datacenter=dc1",
		"dc1/kv/a/edit/":                        "keys/a/edit/?datacenter=dc1",
		"dc1/kv/a%2Fb%20c/edit":                 "key/a/b%20c?datacenter=dc1",
		"dc1/kv/a/create":                       "new-key?datacenter=dc1&prefix=a%2F",
		"dc1/intentions/create":                 "intentions?datacenter=dc1",
		"dc1/acls":                              "tokens?datacenter=dc1",
		"dc1/acls/tokens/1a2b":                  "tokens/1a2b?datacenter=dc1",
		"dc1/acls/roles/1a2b":                   "roles/consul/1a2b?datacenter=dc1",
		"jobs?ott=secret&search=web":            "jobs?q=web",
		"jobs/run":                              "new-job",
		"jobs/web":                              "jobs/web@default",
		"jobs/web?namespace=x&token=secret":     "jobs/web@x",
		"jobs/a@b?namespace=x":                  "jobs/a%40b@x",
		"jobs/web@x/group":                      "jobs/web@x",
		"jobs/web%40x/versions":                 "job-versions/web@x",
		"jobs/web/definition":                   "edit-job/web@default",
		"jobs/cron%2Fperiodic-1@x/allocations":  "jobs/cron%2Fperiodic-1@x",
		"jobs/cron/periodic-1@x":                "jobs/cron%2Fperiodic-1@x",
		"jobs/mail/dispatch-1-a?namespace=x":    "jobs/mail%2Fdispatch-1-a@x",
		"allocations/1a2b/server/logs":          "allocations/1a2b?task=server",
		"allocations/1a2b/fs/alloc":             "allocations/1a2b/files?path=alloc",
		"allocations/1a2b/server/fs/local":      "allocations/1a2b/files?path=server%2Flocal",
		"clients":                               "nodes",
		"clients/1a2b/monitor":                  "clients/1a2b",
		"servers/a.global":                      "",
		"evaluations":                           "jobs",
		"evaluations?currentEval=1a2b":          "evaluations/1a2b",
		"variables/var/a/b@x/edit":              "variable/a/b?namespace=x",
		"variables/path/a/b":                    "variables?q=a%2Fb",
		"storage/volumes/csi/data%5B0%5D@x":     "volumes/csi/data%5B0%5D@x",
		"storage/volumes/dynamic/1a2b@x":        "volumes/host/1a2b@x",
		"csi/volumes/data@x":                    "volumes/csi/data@x",
		"storage/plugins/nfs":                   "volumes",
		"exec/web/g/server?allocation=1a2b":     "allocations/1a2b/terminal?task=server",
		"exec/web@x/g":                          "jobs/web@x",
		"administration/policies/dev":           "policies/nomad/dev",
		"settings/tokens?ott=secret":            "sign-in",
		"denials?token=secret":                  "denials",
	} {
		path, text, _ := strings.Cut(link, "?")
		query, _ := url.ParseQuery(text)
		if got := pageFor(path, query).fragment(); got != "#/"+want {
			t.Errorf("/ui/%s leads to %s, want #/%s", link, got, want)
		}
	}
}

func FuzzPageFor(f *testing.F) {
	for _, path := range []string{"", "jobs/", "jobs//@", "exec", "dc1/kv//edit", "variables/var", "storage/volumes/csi", "%zz"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		if got := pageFor(path, url.Values{"token": {"\x00"}}).fragment(); !strings.HasPrefix(got, "#/") || strings.Contains(got, "token=%00") && !strings.Contains(path, "token") {
			t.Errorf("%q leads to %q", path, got)
		}
	})
}
