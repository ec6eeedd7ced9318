package keys_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route/routetest"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server"
	"muster/internal/nomad/server/keys"
	"muster/internal/nomad/server/servertest"
)

const (
	root = routetest.Root
	task = `
		task "app" {
			driver = "raw_exec"
			config { command = "true" }
			identity {
				name = "cloud"
				aud  = ["example.org"]
				ttl  = "1h"
			}
			identity {
				name = "brief"
				aud  = ["nomadproject.io"]
				ttl  = "1m"
			}
		}`
)

// running returns a cluster with one allocation, and what fetches its identities.
func running(t testing.TB, changes ...func(*server.Settings)) (*servertest.Cluster, func(name string) acl.Secret) {
	c := servertest.New(t, changes...)
	n := c.AddNode("a")
	c.Run("shop", `type = "batch"`, task)
	return c, func(name string) acl.Secret {
		token, _, err := nodeapi.FetchIdentity(t.Context(), n.Link, c.Allocs("shop")[0].ID, "app", name)
		c.Must(err)
		return token
	}
}

func states(c *servertest.Cluster) string {
	all, _, err := c.API.Keyring().List(nil)
	c.Must(err)
	var states []string
	for _, k := range all {
		states = append(states, string(k.State))
	}
	return strings.Join(states, " ")
}

func TestAThirdPartyVerifiesAnIdentity(t *testing.T) {
	t.Parallel()
	c, fetch := running(t, func(s *server.Settings) { s.Issuer = "https://nomad.example.org" })
	c.Do("", "GET", "/.well-known/openid-configuration", nil).Want(http.StatusOK, `"jwks_uri":"https://nomad.example.org/.well-known/jwks.json"`)
	var public jose.JSONWebKeySet
	c.Do("", "GET", "/.well-known/jwks.json", nil).Into(&public)
	if len(public.Keys) != 1 || !public.Keys[0].IsPublic() {
		t.Fatalf("keys: %+v", public)
	}
	parsed, err := jwt.ParseSigned(fetch("cloud").Reveal(), []jose.SignatureAlgorithm{jose.RS256})
	c.Must(err)
	var standard jwt.Claims
	var all map[string]any
	c.Must(parsed.Claims(public, &standard, &all))
	c.Must(standard.Validate(jwt.Expected{Issuer: "https://nomad.example.org", Subject: "global:default:shop:web:app:cloud", AnyAudience: []string{"example.org"}}))
	got := fmt.Sprintln(all["nomad_namespace"], all["nomad_job_id"], all["nomad_task"], all["nomad_allocation_id"], standard.Expiry.Time().Sub(standard.IssuedAt.Time()))
	if want := fmt.Sprintln("default shop app", c.Allocs("shop")[0].ID, time.Hour); got != want {
		t.Errorf("claims: got %s, want %s", got, want)
	}
}

func TestOnlyItsNodeGetsALiveAllocationsIdentity(t *testing.T) {
	t.Parallel()
	c, _ := running(t)
	a, own, other := c.Allocs("shop")[0], c.Nodes["a"], c.AddNode("b")
	refused := func(why string, n *servertest.Node, task, name string) {
		if token, _, err := nodeapi.FetchIdentity(t.Context(), n.Link, a.ID, task, name); err == nil || token != "" {
			t.Errorf("signed for %s", why)
		}
	}
	refused("another node", other, "app", "default")
	refused("an absent task", own, "nope", "default")
	refused("an absent identity", own, "app", "nope")
	c.Do(root, "PUT", "/v1/muster/node/identity", "{}").Want(http.StatusNotFound)
	c.Report(api.AllocClientStatusComplete, a)
	refused("an allocation that has ended", own, "app", "default")
}

func TestWhichIdentitiesAreCallers(t *testing.T) {
	t.Parallel()
	c, fetch := running(t)
	_, foreign := running(t)
	expect := func(token acl.Secret, later time.Duration, reason string) {
		t.Helper()
		_, err := keys.Rights(c.State(), token, time.Now().Add(later))
		if got, _ := json.Marshal(err); (err == nil) != (reason == "") || !strings.Contains(string(got), reason) {
			t.Errorf("got %s, want %q", got, reason)
		}
	}
	own := fetch("default")
	parts := strings.Split(own.Reveal(), ".")
	expect(own, 1000*time.Hour, "")
	expect(fetch("brief"), 0, "")
	expect(fetch("brief"), time.Minute, "expired")
	expect(fetch("cloud"), 0, "aud")
	expect(foreign("default"), 0, "not in the keyring")
	expect(acl.Secret(parts[0]+"."+strings.Split(fetch("brief").Reveal(), ".")[1]+"."+parts[2]), 0, "signature")
	expect(acl.Secret(base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`))+"."+parts[1]+"."), 0, "not a workload identity")

	first := "/v1/operator/keyring/key/" + keys.Active(c.State()).KeyID
	c.Do(root, "DELETE", first+"?force", nil).Want(http.StatusBadRequest, "active")
	c.Do(root, "PUT", "/v1/operator/keyring/rotate", nil).Want(http.StatusOK, `"State":"active"`)
	c.Do(root, "DELETE", first, nil).Want(http.StatusConflict, "allocation")
	expect(own, 0, "")
	c.Report(api.AllocClientStatusComplete, c.Allocs("shop")...)
	expect(own, 0, "has ended")
	c.Do(root, "DELETE", first, nil).Want(http.StatusOK)
}

func TestAPrepublishedKeyWaitsForItsTime(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	publish := func(at time.Time) *api.RootKeyMeta {
		k, _, err := c.API.Keyring().Rotate(&api.KeyringRotateOptions{PublishTime: at.UnixNano()}, nil)
		c.Must(err)
		return k
	}
	late := publish(time.Now().Add(time.Hour))
	c.Do("", "GET", "/.well-known/jwks.json", nil).Want(http.StatusOK, late.KeyID)
	if got := states(c); got != "active prepublished" {
		t.Fatal(got)
	}
	soon := publish(time.Now())
	c.Await("the promotion", func() bool { return keys.Active(c.State()).KeyID == soon.KeyID })
	if got := states(c); got != "inactive active" {
		t.Fatal(got)
	}
}

func TestKeysRotateAndGoByThemselves(t *testing.T) {
	t.Parallel()
	c := servertest.New(t, func(s *server.Settings) { s.Rotation = 200 * time.Millisecond })
	all, _, err := c.API.Keyring().List(nil)
	c.Must(err)
	c.Await("the first key to go", func() bool { return keys.Table.Get(c.State(), all[0].KeyID) == nil })
	if keys.Active(c.State()) == nil {
		t.Fatal("no key is active")
	}
}

func TestTheKeyringIsGuardedAndShowsNoMaterial(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	operator := c.Token(`operator { capabilities = ["snapshot-save"] }`)
	for path, method := range map[string]string{"keys": "GET", "rotate": "PUT", "key/x": "DELETE"} {
		c.Do(operator, method, "/v1/operator/keyring/"+path, nil).Want(http.StatusForbidden, "nomad.operator:keyring-")
	}
	for _, query := range []string{"algo=rot13", "full&publish_time=5", "publish_time=-1", "full=maybe"} {
		c.Do(root, "PUT", "/v1/operator/keyring/rotate?"+query, nil).Want(http.StatusBadRequest)
	}
	c.Do("", "GET", "/.well-known/openid-configuration", nil).Want(http.StatusNotFound, "oidc_issuer")
	shown := c.Do(root, "PUT", "/v1/operator/keyring/rotate", nil).Body + c.Do(root, "GET", "/v1/operator/keyring/keys", nil).Body
	k := keys.Active(c.State())
	encoded, _ := json.Marshal(k)
	if strings.Contains(shown+string(encoded), "Cipher") || strings.Count(fmt.Sprintf("%v", k), acl.Hidden) != 2 {
		t.Errorf("a key shows its material in %s", shown)
	}
}

func TestABoxOpensForItsOwnerOnly(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	states(c)
	box, err := keys.Active(c.State()).Seal([]byte("secret"), "a")
	c.Must(err)
	if plain, err := box.Open(c.State(), "a"); err != nil || string(plain) != "secret" {
		t.Errorf("got %q, %v", plain, err)
	}
	if _, err := box.Open(c.State(), "b"); err == nil {
		t.Error("it opens for another")
	}
}
