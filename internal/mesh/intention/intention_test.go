package intention

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"

	"muster/internal/api/guard"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/lib/leaktest"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/entry"
)

const (
	root   = routetest.Root
	path   = "/v1/connect/intentions"
	domain = "11111111-2222-3333-4444-555555555555"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	leaktest.Main(m)
}

type fixture struct{ *routetest.Server }

// serve denies by default. With asClient, connections are authorized from a PolicyCache.
func serve(t *testing.T, asClient bool) fixture {
	s := routetest.New(t)
	authorizer := Authorizer{Server: s.Cluster, Recorder: s.Decisions}
	if asClient {
		authorizer.Server, authorizer.Cache = nil, NewPolicyCache(s.Link)
	}
	ca := &ca.CA{Server: s.Cluster, Enabled: true, ClusterID: domain, Logger: s.Logger}
	s.Serve(slices.Concat(Routes(false), entry.Routes(), authorizer.Routes()), ca.LeaderTask())
	if asClient {
		t.Cleanup(func() { _ = authorizer.Cache.Close() })
	}
	return fixture{s}
}

func exact(source, destination string) string {
	return path + "/exact?source=" + source + "&destination=" + destination
}

func (f fixture) set(source, destination string, action entry.Action) {
	f.Do(root, "PUT", exact(source, destination), Draft{Action: action}).Want(200)
}

func (f fixture) authorize(token, source, target string) routetest.Response {
	return f.Do(token, "POST", authorizePath, api.AgentAuthorizeParams{Target: target, ClientCertURI: "spiffe://" + domain + ".consul/ns/default/dc/dc1/svc/" + source})
}

func TestEveryRouteShowsTheSameIntentions(t *testing.T) {
	f := serve(t, false)
	var made struct{ ID string }
	f.Do(root, "POST", path, api.Intention{SourceName: "web", DestinationName: "db", Action: "allow", Meta: map[string]string{"k": "v"}}).Into(&made)
	f.Do(root, "POST", path, Draft{SourceName: "web", DestinationName: "db", Action: "deny"}).Want(409, "duplicate intention")
	f.set("*", "db", entry.Deny)
	f.set("default/web", "default/default/db", entry.Deny)
	f.Do(root, "GET", path+"/"+made.ID, nil).Want(200, `"Action":"deny"`, "CreatedAt")
	f.Do(root, "GET", path+"?filter=Precedence==8", nil).Want(200, `[{"SourceNS":"default","SourceName":"*"`)

	stored := f.Do(root, "GET", "/v1/config/service-intentions/db", nil).Want(200, made.ID).Body
	f.Do(root, "PUT", "/v1/config", strings.Replace(stored, "deny", "allow", 1)).Want(200)
	f.Do(root, "PUT", "/v1/config", strings.Replace(stored, `"db"`, `"copy"`, 1)).Want(200)
	f.Do(root, "GET", path+"/"+made.ID, nil).Want(200, `"DestinationName":"db"`, `"Action":"allow"`)

	f.Do(root, "PUT", path+"/"+made.ID, Draft{SourceName: "web", DestinationName: "copy", Action: "allow"}).Want(409)
	f.Do(root, "PUT", path+"/"+made.ID, Draft{SourceName: "api", DestinationName: "cache", Action: "allow"}).Want(200)
	f.Do(root, "GET", exact("web", "db"), nil).Want(404)
	f.Do(root, "GET", exact("api", "cache"), nil).Want(200, made.ID)
	f.Do(root, "DELETE", path+"/"+made.ID, nil).Want(200)
	f.Do(root, "DELETE", path+"/"+made.ID, nil).Want(404)
	f.Do(root, "DELETE", exact("*", "db"), nil).Want(200)
	f.Do(root, "GET", "/v1/config/service-intentions?filter=Name!=copy", nil).Want(200, "[]")
}

func TestWhatMusterCannotEnforceIsNeverStored(t *testing.T) {
	f := serve(t, false)
	for field, value := range map[string]string{
		"JWT":        `{"Providers": [{"Name": "p"}]}`,
		"SourcePeer": `"p"`, "SourceSamenessGroup": `"g"`, "SourcePartition": `"p"`, "DestinationNS": `"n"`,
	} {
		body := fmt.Sprintf(`{"SourceName": "web", "DestinationName": "db", "Action": "allow", %q: %s}`, field, value)
		f.Do(root, "POST", path, body).Want(400, field+" is not supported")
		f.Do(root, "PUT", exact("web", "db"), body).Want(400, field+" is not supported")
	}
	f.Do(root, "PUT", exact("web", "db"), `{"Permissions": [{"Action": "deny", "HTTP": {"PathPrefix": "/admin"}}]}`).Want(400, "need the protocol http")
	f.Do(root, "PUT", exact("peer:p/web", "db"), Draft{Action: "allow"}).Want(400, "no peers")
	f.Do(root, "PUT", exact("web", "db"), Draft{Action: "allow", DestinationName: "other"}).Want(400, "other services")
	f.Do(root, "PUT", exact("web", "db"), Draft{}).Want(400, "Action")
	f.Do(root, "GET", path, nil).Want(200, "[]")
}

func TestTheDestinationOwnsAnIntentionAndEitherEndMayReadIt(t *testing.T) {
	f := serve(t, false)
	web, db := f.Token(`service "web" { policy = "write", intentions = "write" }`), f.Token(`service "db" { policy = "read", intentions = "write" }`)
	other := f.Token(`service "other" { policy = "write", intentions = "write" }`)
	draft := Draft{SourceName: "web", DestinationName: "db", Action: "allow"}
	var made struct{ ID string }
	f.Do(web, "POST", path, draft).Want(403, `'intention:write' on "db"`)
	f.Do(db, "POST", path, draft).Into(&made)
	for _, token := range []string{web, db} {
		for _, url := range []string{path, path + "/" + made.ID, exact("web", "db")} {
			f.Do(token, "GET", url, nil).Want(200, made.ID)
		}
	}
	f.Do(other, "GET", path, nil).Want(200, "[]")
	f.Do(other, "GET", path+"/"+made.ID, nil).Want(403, "'intention:read'\n")
	f.Do(other, "PUT", path+"/"+made.ID, Draft{SourceName: "web", DestinationName: "other", Action: "deny"}).Want(403, "'intention:write'\n")
	f.Do(db, "PUT", path+"/"+made.ID, Draft{SourceName: "web", DestinationName: "other", Action: "deny"}).Want(403)
	f.Do(web, "DELETE", path+"/"+made.ID, nil).Want(403)
	f.Do(db, "PUT", exact("web", "*"), Draft{Action: "allow"}).Want(403)
	f.Do(web, "GET", path+"/match?by=source&name=web", nil).Want(200, made.ID)
	f.Do(web, "GET", path+"/match?by=destination&name=web&name=db", nil).Want(403)
	f.Do(web, "GET", path+"/check?source=web&destination=db", nil).Want(403, "service:read")
	f.authorize(db, "web", "db").Want(403, "service:write")
}

func TestPrecedenceAndLetterCase(t *testing.T) {
	f := serve(t, false)
	for _, r := range []struct {
		Source, Destination string
		Action              entry.Action
	}{
		{"*", "*", "allow"}, {"batch", "*", "deny"}, {"*", "db", "deny"}, {"web", "db", "allow"}, {"*", "cache", "allow"},
		{"web", "cache", "deny"}, {"WEB", "Cache", "allow"},
	} {
		f.set(r.Source, r.Destination, r.Action)
	}
	for connection, want := range map[string]string{
		"web api": "* => * (allow)", "batch api": "batch => * (deny)", "BATCH api": "batch => * (deny)", "batch cache": "* => cache (allow)",
		"api db": "* => db (deny)", "api DB": "* => db (deny)", "web db": "web => db (allow)", "WEB db": "* => db (deny)",
		"Web cache": "web => cache (deny)", "WEB Cache": "web => cache (deny)",
	} {
		source, target, _ := strings.Cut(connection, " ")
		allowed := fmt.Sprint(strings.Contains(want, "allow"))
		f.authorize(root, source, target).Want(200, `"Authorized":`+allowed, strings.Replace(want, ">", `\u003e`, 1))
		f.Do(root, "GET", path+"/check?source="+source+"&destination="+target, nil).Want(200, allowed)
	}
	var matches map[string][]Intention
	f.Do(root, "GET", path+"/match?by=destination&name=db", nil).Into(&matches)
	var precedences []int
	for _, in := range matches["db"] {
		precedences = append(precedences, in.Precedence)
	}
	if !slices.Equal(precedences, []int{9, 8, 6, 5}) {
		t.Errorf("got %v", matches)
	}
}

func TestARefusedConnectionIsExplained(t *testing.T) {
	f := serve(t, false)
	connection := func(reply routetest.Response) guard.Connection {
		id := reply.Want(200, `"Authorized":false`).Header.Get(wire.DecisionHeader)
		reply.Want(200, "decision: "+id)
		return *f.Decisions.Get(id).Connection
	}
	if got := connection(f.authorize(root, "web", "db")); got.ToAllow != "muster intention create -allow web db" || !strings.Contains(got.Because, "default is deny") {
		t.Errorf("got %+v", got)
	}
	f.set("web", "db", entry.Deny)
	f.set("WEB", "db", entry.Deny)
	if got := connection(f.authorize(root, "web", "db")); got.ToAllow != "muster intention delete WEB db && muster intention create -allow -replace web db" {
		t.Errorf("got %+v", got)
	}
	f.set("*", "cache", entry.Allow)
	foreign := f.Do(root, "POST", authorizePath, `{"Target": "cache", "ClientCertURI": "spiffe://other.consul/ns/default/dc/dc1/svc/web"}`)
	if got := connection(foreign); !strings.Contains(got.Because, "trust domain other.consul") {
		t.Errorf("got %+v", got)
	}
	for _, source := range []string{"*", "w%65b", "web/", "web?x", ""} {
		f.authorize(root, source, "cache").Want(400, "ClientCertURI")
	}
}

func TestAClientFollowsChangesAndOutlivesARevokedToken(t *testing.T) {
	f := serve(t, true)
	const rules = `service "db" { policy = "write" }`
	first, second := f.Token(rules), f.Token(rules)
	await := func(token, want string) {
		for !strings.Contains(f.authorize(token, "web", "db").Want(200).Body, want) {
			time.Sleep(time.Millisecond)
		}
	}
	f.authorize(first, "web", "db").Want(200, "default is deny")
	f.set("web", "*", entry.Allow)
	await(first, `"Authorized":true`)
	f.Revoke(first)
	f.set("web", "db", entry.Deny)
	await(second, "db (deny)")
}

var (
	names   = []string{"a", "A", "b"}
	anyName = rapid.SampledFrom(append([]string{"*"}, names...))
)

func TestAddingADenyNeverWidensAccess(t *testing.T) {
	f := serve(t, false)
	decisions := func(allowByDefault bool) map[[2]string]bool {
		all := map[[2]string]bool{}
		for _, target := range names {
			p := policy{AllowByDefault: allowByDefault, Rules: rulesFor(f.State(), target)}
			for _, source := range names {
				all[[2]string{source, target}], _ = p.decide(source)
			}
		}
		return all
	}
	rapid.Check(t, func(t *rapid.T) {
		allowByDefault := rapid.Bool().Draw(t, "default")
		for range 8 {
			source, destination := anyName.Draw(t, "source"), anyName.Draw(t, "destination")
			action, before := rapid.SampledFrom([]entry.Action{entry.Allow, entry.Deny}).Draw(t, "action"), decisions(allowByDefault)
			f.set(source, destination, action)
			for pair, allowed := range decisions(allowByDefault) {
				if allowed != before[pair] && allowed != (action == entry.Allow) {
					t.Fatalf("%s from %s to %s made %v %v", action, source, destination, pair, allowed)
				}
				if allowed && action == entry.Deny && strings.EqualFold(source, pair[0]) && strings.EqualFold(destination, pair[1]) {
					t.Fatalf("%v slips past a deny from %s to %s", pair, source, destination)
				}
			}
		}
		for _, e := range entry.ServiceIntentions.All(f.State()) {
			f.Do(root, "DELETE", "/v1/config/service-intentions/"+e.Name, nil).Want(200)
		}
	})
}

func BenchmarkDecide(b *testing.B) {
	var p policy
	for i := range 100 {
		p.Rules = append(p.Rules, rule{fmt.Sprint("service-", i), "db", []entry.Action{entry.Allow, entry.Deny}[i%2], nil})
	}
	for b.Loop() {
		p.decide("service-50")
	}
}

func TestAnotherLetterCaseShowsNoHiddenDeny(t *testing.T) {
	f := serve(t, false)
	f.set("payroll", "vault", entry.Deny)
	token := f.Token(`
		service_prefix "" { policy = "write" }
		service "payroll" { policy = "deny" }
		service "vault"   { policy = "deny" }`)
	for _, url := range []string{
		path + "/match?by=destination&name=VAULT", path + "/match?by=source&name=PAYROLL",
		path + "/check?source=payroll&destination=VAULT", policyPath + "VAULT",
	} {
		if reply := f.Do(token, "GET", url, nil); reply.Status != 403 {
			t.Errorf("%s: %d %s", url, reply.Status, reply.Body)
		}
	}
	f.authorize(token, "payroll", "VAULT").Want(403)
	f.Do(token, "GET", path+"/match?by=destination&name=OTHER", nil).Want(200)
	f.authorize(token, "payroll", "OTHER").Want(200)
}

func TestAnIntentionThatCanMatchNothingIsWarnedOf(t *testing.T) {
	f := serve(t, false)
	for names, want := range map[[2]string]string{{"web,api", "db"}: `"web,api"`, {"web", "db:5432"}: `"db:5432"`, {"*", "db"}: "", {"web", "*"}: ""} {
		whole := api.ServiceIntentionsConfigEntry{Kind: api.ServiceIntentions, Name: names[1], Sources: []*api.SourceIntention{{Name: names[0], Action: "deny"}}}
		for url, body := range map[string]any{exact(names[0], names[1]): Draft{Action: entry.Deny}, "/v1/config": whole} {
			if got := f.Do(root, "PUT", url, body).Want(200).Header.Get("X-Muster-Warning"); !strings.Contains(got, want) || (got == "") != (want == "") {
				t.Errorf("%s, %q: got the warning %q", url, names, got)
			}
		}
	}
}
