// Package requests_test checks that an agent never reads a request as a different one.
package requests_test

import (
	"flag"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"muster/internal/agent/agenttest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "15")
	os.Exit(m.Run())
}

// names draws from few parts, so that many names would be one if they were tidied.
var names = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a", "a", "/", "/", "/", ".", "..", "%2F", "%", "?", "#", " ", "+"}), 1, 4),
	func(parts []string) string { return strings.Join(parts, "") })

type object = map[string]any

// A kind is a sort of thing that users name. In each text, NAME stands for the escaped name.
type kind struct {
	put, remove, list string
	body              func(name string, mark int) any
	nameKey           string
}

func meta(mark int) object { return object{"mark": fmt.Sprint(mark)} }

// held returns each row by its name, as text that changes with any write to it.
func (k kind) held(a agenttest.API) map[string]string {
	var listed any
	if reply := a.Do("", "GET", k.list, nil); reply.Status != http.StatusNotFound {
		reply.Into(&listed)
	}
	rows, _ := listed.([]any)
	if byID, ok := listed.(object); ok {
		for _, row := range byID {
			rows = append(rows, row)
		}
	}
	held := map[string]string{}
	for _, row := range rows {
		fields := row.(object)
		held[fields[k.nameKey].(string)] = fmt.Sprint(fields["Value"], fields["Meta"], fields["Notes"], fields["Description"], fields["ModifyTime"], fields["JobModifyIndex"])
	}
	return held
}

func (k kind) check(t *rapid.T, a agenttest.API, mark *int) {
	send := func(request, name string, body any) int {
		escaped := url.PathEscape(name)
		if rapid.Bool().Draw(t, "plain slashes") {
			escaped = strings.ReplaceAll(escaped, "%2F", "/")
		}
		method, path, _ := strings.Cut(strings.Replace(request, "NAME", escaped, 1), " ")
		status := a.Do("", method, path, body).Status
		if status/100 == 3 || status >= 500 {
			t.Fatalf("%s %s: status %d", method, path, status)
		}
		return status
	}
	for range 8 {
		name, before := names.Draw(t, "name"), k.held(a)
		removes := rapid.IntRange(0, 2).Draw(t, "step") == 0
		*mark++
		if removes {
			send(k.remove, name, nil)
		} else if send(k.put, name, k.body(name, *mark)) == http.StatusOK {
			if k.held(a)[name] == before[name] {
				t.Fatalf("the write to %q did not reach it", name)
			}
			if removes = rapid.Bool().Draw(t, "remove it"); removes {
				send(k.remove, name, nil)
			}
		}
		after := k.held(a)
		if _, stays := after[name]; removes && stays {
			t.Fatalf("%q cannot be removed", name)
		}
		delete(before, name)
		delete(after, name)
		if !maps.Equal(before, after) {
			t.Fatalf("a write to %q turned %v into %v", name, before, after)
		}
	}
}

func TestAWriteToOneNameNeverChangesAnother(t *testing.T) {
	consul, nomad := agenttest.Start(t).API, agenttest.StartNomad(t).API
	for api, kinds := range map[*agenttest.API]map[string]kind{&consul: {
		"key": {"PUT /v1/kv/NAME", "DELETE /v1/kv/NAME", "/v1/kv/?recurse", func(_ string, mark int) any { return mark }, "Key"},
		"service": {"PUT /v1/agent/service/register", "PUT /v1/agent/service/deregister/NAME", "/v1/agent/services",
			func(name string, mark int) any { return object{"ID": name, "Name": "web", "Meta": meta(mark)} }, "ID"},
		"check": {"PUT /v1/agent/check/register", "PUT /v1/agent/check/deregister/NAME", "/v1/agent/checks",
			func(name string, mark int) any { return object{"Name": name, "TTL": "1h", "Notes": fmt.Sprint(mark)} }, "CheckID"},
		"entry": {"PUT /v1/config", "DELETE /v1/config/service-defaults/NAME", "/v1/config/service-defaults",
			func(name string, mark int) any {
				return object{"Kind": "service-defaults", "Name": name, "Meta": meta(mark)}
			}, "Name"},
	}, &nomad: {
		"variable": {"PUT /v1/var/NAME", "DELETE /v1/var/NAME", "/v1/vars", func(_ string, mark int) any { return object{"Items": meta(mark)} }, "Path"},
		"job":      {"PUT /v1/jobs", "DELETE /v1/job/NAME?purge=true", "/v1/jobs", func(name string, mark int) any { return object{"Job": job(name, mark)} }, "ID"},
		"namespace": {"PUT /v1/namespace/NAME", "DELETE /v1/namespace/NAME", "/v1/namespaces",
			func(_ string, mark int) any { return object{"Meta": meta(mark)} }, "Name"},
	}} {
		for name, k := range kinds {
			mark := 0
			t.Run(name, rapid.MakeCheck(func(t *rapid.T) { k.check(t, *api, &mark) }))
		}
	}
}

func job(id string, mark int) object {
	task := object{"Name": "t", "Driver": "raw_exec", "Config": object{"command": "true"}}
	return object{"ID": id, "Meta": meta(mark), "TaskGroups": []object{{"Name": "g", "Count": 0, "Tasks": []object{task}}}}
}
