package variable_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/keys"
	"muster/internal/nomad/server/servertest"
)

const (
	root   = routetest.Root
	secret = "correct-horse"
	body   = `{"Items": {"password": "` + secret + `"}}`
)

func start(t *testing.T, paths ...string) *servertest.Cluster {
	t.Parallel()
	c := servertest.New(t)
	c.Do(root, "PUT", "/v1/namespace/prod", "{}").Want(http.StatusOK)
	for _, path := range paths {
		c.Do(root, "PUT", "/v1/var/"+path, body).Want(http.StatusOK)
	}
	return c
}

func token(c *servertest.Cluster, namespace, path, capabilities string) string {
	return c.Token(fmt.Sprintf(`namespace %q { variables { path %q { capabilities = [%s] } } }`, namespace, path, capabilities))
}

func TestBadWritesAreRefused(t *testing.T) {
	c := start(t, "nomad/jobs", "nomad/jobs/a/b/c/d", "nomad/job-templates/a", "a~_-/B9", strings.Repeat("x", 128))
	for _, path := range []string{
		"", "a.b", "a*", "nomad", "nomad/x", "nomad/job-templates", "nomad/job-templates/a/b", strings.Repeat("x", 129),
		"a?namespace=*", "a?namespace=absent", "a?cas=x", "a?cas=0&lock-acquire", "a?lock-acquire&lock-renew", "a?lock-renew", "a?lock-release",
	} {
		c.Do(root, "PUT", "/v1/var/"+path, body).Want(http.StatusBadRequest)
	}
	sized := func(n int) api.Variable { return api.Variable{Items: api.VariableItems{"k": strings.Repeat("<", n-1)}} }
	for _, bad := range []any{"", "null", "{", `{"Items": {}}`, `{"Items": {"a": 1}}`, `{"Items": {"a": "b"}, "Lock": {}}`, sized(64<<10 + 1)} {
		c.Do(root, "PUT", "/v1/var/a", bad).Want(http.StatusBadRequest)
	}
	for _, lock := range []api.VariableLock{{TTL: "1s"}, {TTL: "25h"}, {TTL: "ten"}, {LockDelay: "-1s"}, {ID: strings.Repeat("x", 129)}} {
		c.Do(root, "PUT", "/v1/var/a?lock-acquire", api.Variable{Lock: &lock}).Want(http.StatusBadRequest)
	}
	c.Do(root, "GET", "/v1/var/a", nil).Want(http.StatusNotFound)
	c.Do(root, "PUT", "/v1/var/a", sized(64<<10)).Want(http.StatusOK)
}

func TestEachCapabilityAllowsItsOwn(t *testing.T) {
	c := start(t, "app/db?namespace=prod")
	for _, capability := range []string{"list", "read", "write", "destroy"} {
		holder := token(c, "prod", "app/*", `"`+capability+`"`)
		for _, call := range [][2]string{{"GET", "read"}, {"PUT", "write"}, {"DELETE", "destroy"}} {
			reply := c.Do(holder, call[0], "/v1/var/app/db?namespace=prod", body)
			if call[1] != capability {
				reply.Want(http.StatusForbidden, `'nomad.variables:`+call[1]+`' on "prod" at "app/db"`, "to allow: namespace")
			} else if reply.Status >= 300 {
				t.Errorf("%s: %d %s", capability, reply.Status, reply.Body)
			}
		}
	}
	c.Do(c.Token(`namespace "*" { policy = "write" }`), "GET", "/v1/var/a", nil).Want(http.StatusForbidden)
	c.Do(token(c, "default", "*", `"write"`), "PUT", "/v1/var/a", `{"Namespace": "prod", "Items": {"a": "b"}}`).Want(http.StatusForbidden, `"prod"`)
}

func TestAConflictShowsItemsToReadersOnly(t *testing.T) {
	c := start(t, "db")
	for capabilities, want := range map[string]string{`"write", "destroy"`: "", `"write", "destroy", "read"`: secret} {
		vars := c.NomadClient(token(c, "default", "db", capabilities)).Variables()
		_, _, creating := vars.CheckedCreate(&api.Variable{Path: "db", Items: api.VariableItems{"a": "b"}}, nil)
		_, deleting := vars.CheckedDelete("db", 1, nil)
		for _, err := range []error{creating, deleting} {
			if conflict, ok := errors.AsType[api.ErrCASConflict](err); !ok || conflict.Conflict.Items["password"] != want || conflict.Conflict.ModifyIndex == 0 {
				t.Errorf("with %s: %v, %+v", capabilities, err, conflict.Conflict)
			}
		}
	}
}

func TestLists(t *testing.T) {
	c := start(t, "app/a", "app/b", "hidden/key", "app/c?namespace=prod")
	lister := token(c, "*", "app/*", `"list"`)
	for query, want := range map[string]string{
		"":                                 "app/a app/b shortened",
		"namespace=*":                      "app/a app/b app/c shortened",
		"namespace=*&prefix=app/":          "app/a app/b app/c",
		"namespace=prod":                   "app/c",
		"prefix=app/&per_page=1":           "app/a",
		"prefix=app/&next_token=default.b": "",
		`prefix=app/&filter=Path=="app/b"`: "app/b",
		`filter=Path=="hidden/key"`:        "shortened",
	} {
		var rows []api.VariableMetadata
		var got []string
		reply := c.Do(lister, "GET", "/v1/vars?"+query, nil)
		reply.Into(&rows)
		for _, row := range rows {
			got = append(got, row.Path)
		}
		if reply.Header.Get(wire.NomadFilteredHeader) != "" {
			got = append(got, "shortened")
		}
		if strings.Join(got, " ") != want || strings.Contains(reply.Body, secret) {
			t.Errorf("?%s: got %q, want %q", query, got, want)
		}
	}
	guess := func(query string) string {
		reply := c.Do(lister, "GET", "/v1/vars?"+query, nil)
		return fmt.Sprint(reply.Body, reply.Index(), reply.Header.Values(wire.NomadFilteredHeader), reply.Header.Values(wire.MissingHeader))
	}
	for _, namespace := range []string{"default", "*"} {
		if right, wrong := guess("prefix=hid&namespace="+namespace), guess("prefix=hix&namespace="+namespace); right != wrong {
			t.Errorf("a right guess gives %s, and a wrong one %s", right, wrong)
		}
	}
	c.Do(root, "DELETE", "/v1/namespace/prod", nil).Want(http.StatusBadRequest, "variables")
}

func TestQueriesWakeOnWhatTheyMaySee(t *testing.T) {
	c := start(t, "app/a")
	reader := token(c, "default", "app/*", `"read"`)
	for _, url := range []string{"/v1/vars?", "/v1/var/app/a?"} {
		c.Do(root, "PUT", "/v1/var/app/a", body).Want(http.StatusOK)
		index := c.Do(reader, "GET", url, nil).Index()
		woken := make(chan routetest.Response)
		go func() { woken <- c.Do(reader, "GET", url+"index="+index, nil) }()
		c.Await("the query", func() bool { return c.Router.Blocked() == 1 })
		c.Do(root, "PUT", "/v1/var/hidden", body).Want(http.StatusOK)
		deleted := c.Do(root, "DELETE", "/v1/var/app/a", nil).Want(http.StatusNoContent)
		if reply := <-woken; reply.Index() != deleted.Index() || strings.Contains(reply.Body, "app/a") {
			t.Errorf("%s: index %s, want %s: %s", url, reply.Index(), deleted.Index(), reply.Body)
		}
	}
}

func TestAFullRotationFreesTheOldKey(t *testing.T) {
	var paths []string
	for i := range 40 {
		paths = append(paths, fmt.Sprint("v", i))
	}
	c := start(t, paths...)
	var saved bytes.Buffer
	if c.Must(c.State().Encode(&saved)); strings.Contains(saved.String(), secret) || strings.Contains(saved.String(), "password") {
		t.Error("a snapshot holds items in the clear")
	}
	before, old := c.Do(root, "GET", "/v1/var/v7", nil), "/v1/operator/keyring/key/"+keys.Active(c.State()).KeyID
	c.Do(root, "PUT", "/v1/operator/keyring/rotate", nil).Want(http.StatusOK)
	c.Do(root, "DELETE", old, nil).Want(http.StatusConflict, "variables")
	c.Do(root, "PUT", "/v1/operator/keyring/rotate?full", nil).Want(http.StatusOK)
	c.Await("the rotation", func() bool { return keys.Rekeying(c.State()) == nil })
	c.Do(root, "DELETE", old, nil).Want(http.StatusOK)
	for _, path := range paths {
		c.Do(root, "GET", "/v1/var/"+path, nil).Want(http.StatusOK, secret)
	}
	if after := c.Do(root, "GET", "/v1/var/v7", nil); after.Body != before.Body || after.Index() != before.Index() {
		t.Errorf("readers see a change: %s", after.Body)
	}

	used := "/v1/operator/keyring/key/" + keys.Active(c.State()).KeyID
	c.Do(root, "PUT", "/v1/operator/keyring/rotate", nil).Want(http.StatusOK)
	for _, off := range []string{"?force", "?force=", "?force=false"} {
		c.Do(root, "DELETE", used+off, nil).Want(http.StatusConflict, "encrypts variables")
	}
	c.Do(root, "DELETE", used+"?force=true", nil).Want(http.StatusOK)
	c.Do(root, "GET", "/v1/var/v7", nil).Want(http.StatusInternalServerError, "has been deleted")
	c.Do(root, "PUT", "/v1/var/v7", body).Want(http.StatusOK)
}

func TestALockIsItsHoldersAlone(t *testing.T) {
	c := start(t, "db")
	rival := token(c, "default", "*", `"read", "write", "destroy"`)
	vars := c.NomadClient(token(c, "default", "db", `"write"`)).Variables()
	held, _, err := vars.AcquireLock(&api.Variable{Path: "db"}, nil)
	if c.Must(err); held.Lock.TTL != "15s" || held.Items != nil {
		t.Fatalf("acquired %+v", held)
	}
	guess := api.Variable{Lock: &api.VariableLock{ID: "guess"}}
	for _, reply := range []routetest.Response{
		c.Do(rival, "GET", "/v1/var/db", nil).Want(http.StatusOK, secret),
		c.Do(rival, "GET", "/v1/vars", nil).Want(http.StatusOK),
		c.Do(rival, "GET", `/v1/vars?filter=Lock.ID=="`+held.LockID()+`"`, nil).Want(http.StatusOK, "[]"),
		c.Do(rival, "PUT", "/v1/var/db", body).Want(http.StatusConflict),
		c.Do(rival, "DELETE", "/v1/var/db", nil).Want(http.StatusConflict),
		c.Do(rival, "PUT", "/v1/var/db?lock-acquire", guess).Want(http.StatusConflict),
		c.Do(rival, "PUT", "/v1/var/db?lock-renew", guess).Want(http.StatusConflict),
		c.Do(rival, "PUT", "/v1/var/db?lock-release", guess).Want(http.StatusConflict),
	} {
		if strings.Contains(reply.Body, held.LockID()) {
			t.Errorf("a rival sees the ID in %s", reply.Body)
		}
	}
	c.Do(root, "GET", "/v1/var/db", nil).Want(http.StatusOK, held.LockID())

	_, _, err = vars.AcquireLock(&api.Variable{Path: "db", Lock: held.Lock, Items: api.VariableItems{"leader": "me"}}, nil)
	c.Must(err)
	_, _, err = vars.RenewLock(held, nil)
	c.Must(err)
	_, _, err = vars.ReleaseLock(held, nil)
	c.Must(err)
	c.Do(rival, "GET", "/v1/var/db", nil).Want(http.StatusOK, `{"leader":"me"}`)
	c.Do(rival, "PUT", "/v1/var/db?lock-acquire", nil).Want(http.StatusOK)
}
