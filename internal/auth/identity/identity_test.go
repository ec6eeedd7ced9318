package identity

import (
	"net/http"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/route/routetest"
)

const (
	root  = routetest.Root
	uuidA = "aaaaaaaa-1111-4111-8111-111111111111"
	uuidB = "bbbbbbbb-1111-4111-8111-111111111111"
)

// A fixture is a default-deny server whose management token is root.
type fixture struct {
	*routetest.Server
	service *Service
	acl     *api.ACL
	t       testing.TB
}

func start(t testing.TB, adjust ...func(*Config)) fixture {
	t.Helper()
	server := routetest.New(t)
	config := Config{
		Enabled: true, NodeName: routetest.NodeName, Datacenter: routetest.Datacenter, DataDir: t.TempDir(),
		DownPolicy: "extend-cache", InitialManagement: root, Logger: server.Logger,
	}
	for _, change := range adjust {
		change(&config)
	}
	service := must(New(config, server.Cluster))
	server.Resolver = service
	server.Serve(service.Routes(), service.LeaderTask())
	return fixture{server, service, server.Client(root).ACL(), t}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// got unwraps a result of the official client.
func got[T, Meta any](value T, _ Meta, err error) T { return must(value, err) }

func (f fixture) policy(name, rules string) *api.ACLPolicy {
	return got(f.acl.PolicyCreate(&api.ACLPolicy{Name: name, Rules: rules}, nil))
}

func (f fixture) token(policies ...string) *api.ACLToken {
	return got(f.acl.TokenCreate(&api.ACLToken{Policies: links(policies...)}, nil))
}

func links(names ...string) []*api.ACLLink {
	var list []*api.ACLLink
	for _, name := range names {
		list = append(list, &api.ACLLink{Name: name})
	}
	return list
}

// holds fails the test unless the secret's holder is allowed, or refused, every need.
func (f fixture) holds(secret string, want bool, needs ...acl.Need) {
	f.t.Helper()
	caller := must(f.service.Resolve(f.t.Context(), acl.Secret(secret)))
	for _, need := range needs {
		if caller.Authorizer.Allows(need) != want {
			f.t.Errorf("%s: allowed is not %v", need, want)
		}
	}
}

func TestATokenFollowsItsRolesAndPolicies(t *testing.T) {
	f := start(t)
	read, write := acl.KeyRead.On("app/x"), acl.KeyWrite.On("app/x")
	policy := f.policy("app", `key_prefix "app/" { policy = "read" }`)
	role := got(f.acl.RoleCreate(&api.ACLRole{Name: "developer", Policies: links("APP")}, nil))
	token := got(f.acl.TokenCreate(&api.ACLToken{Roles: links("developer")}, nil))
	f.holds(token.SecretID, true, read)
	f.holds(token.SecretID, false, write)

	policy.Rules = `key_prefix "app/" { policy = "write" }`
	got(f.acl.PolicyUpdate(policy, nil))
	f.holds(token.SecretID, true, write)

	policy.Datacenters = []string{"dc2"}
	got(f.acl.PolicyUpdate(policy, nil))
	f.holds(token.SecretID, false, read)

	must(f.acl.PolicyDelete(policy.ID, nil))
	f.policy("app", policy.Rules)
	f.holds(token.SecretID, false, read)
	if role = got(f.acl.RoleRead(role.ID, nil)); len(role.Policies) != 0 {
		t.Errorf("the role still shows %+v", role.Policies[0])
	}

	role.Policies = links("app")
	got(f.acl.RoleUpdate(role, nil))
	f.holds(token.SecretID, true, write)
	must(f.acl.RoleDelete(role.ID, nil))
	f.holds(token.SecretID, false, read)

	must(f.acl.TokenDelete(token.AccessorID, nil))
	f.Do(token.SecretID, "GET", "/v1/acl/token/self", nil).Want(http.StatusForbidden, "ACL not found")
}

func TestWithACLsOffEveryRouteIs401(t *testing.T) {
	f := start(t, func(c *Config) { c.Enabled = false })
	for _, rt := range f.Router.Table() {
		if rt.For != route.Users {
			continue
		}
		method, path, _ := rt.Parts()
		f.Do("anything", method, path, nil).Want(http.StatusUnauthorized, "ACL support disabled")
	}
	f.holds("", true, acl.ACLWrite.Need())
	if sizes := f.State().Sizes(); len(sizes) != 0 {
		t.Errorf("the state holds %v", sizes)
	}
}
