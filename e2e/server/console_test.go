package server_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

// browse sends a request with those headers, given as "Name: value", and follows no redirect.
func browse(t *testing.T, method, url, body string, headers ...string) (status int, reply http.Header, text string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(response.Body)
	return response.StatusCode, response.Header, string(content)
}

const asRoot = "Authorization: Bearer " + root

func TestTheConsoleIsOnBothPorts(t *testing.T) {
	consul, nomad := agenttest.StartBoth(t, agenttest.Deny+`, http_config { response_headers { Content-Security-Policy = "default-src *", X-Team = "a" } }`, agenttest.NomadACL)
	for home, api := range map[string]agenttest.API{"consul": consul.API, "nomad": nomad} {
		for path, want := range map[string]string{"/ui/": "<title>Muster", "/ui/assets/main.js": "import", "/ui/about.json": `"Home":"` + home + `","Bridged":true`} {
			if policy := api.Do("", "GET", path, nil).Want(http.StatusOK, want).Header.Values("Content-Security-Policy"); len(policy) != 1 || !strings.HasPrefix(policy[0], "default-src 'none'") {
				t.Errorf("%s%s has the policy %q", home, path, policy)
			}
		}
		api.Do("", "GET", "/ui/assets/", nil).Want(http.StatusNotFound)
		api.Do("", "GET", "/ui/assets/../ui.go", nil).Want(http.StatusNotFound)
		api.Do("", "PUT", "/ui/", nil).Want(http.StatusMethodNotAllowed)
		for path, want := range map[string]string{
			"/": "ui/", "/ui": "ui/", "/ui/jobs?ott=secret": "./#/jobs", "/ui/jobs/shop@default": "./../#/jobs/shop@default", "/ui//example.com": "./../#//example.com",
		} {
			if _, header, _ := browse(t, "GET", api.URL()+path, "", "Accept: text/html"); header.Get("Location") != want {
				t.Errorf("%s leads to %q, want %q", path, header.Get("Location"), want)
			}
		}
	}
	if got := consul.Do("", "GET", "/ui/", nil).Header.Get("X-Team"); got != "a" {
		t.Errorf("the operator's header is %q", got)
	}
}

func TestAPortWithItsConsoleOffIsNotShownOnTheOther(t *testing.T) {
	consul, nomad := agenttest.StartBoth(t, "", `ui { enabled = false }`)
	nomad.Do("", "GET", "/ui/", nil).Want(http.StatusNotFound)
	consul.Do("", "GET", "/ui/about.json", nil).Want(http.StatusOK, `"Bridged":false`)
	consul.Do("", "GET", "/ui/other/v1/jobs", nil).Want(http.StatusFound)
	agenttest.Start(t, `ui = false`).Do("", "GET", "/ui/", nil).Want(http.StatusNotFound)
}

func TestTheBridgeGivesNoMoreThanTheOtherPort(t *testing.T) {
	consul, nomad := agenttest.StartBoth(t, `acl { enabled = true, default_policy = "deny", tokens { initial_management = "`+root+`", default = "`+root+`" } }
		http_config { block_endpoints = ["/v1/kv/blocked"] }`, agenttest.NomadACL)
	reader := "Authorization: Bearer " + consul.Token("reader", `key_prefix "" { policy = "read" }`)
	for _, c := range []struct {
		method, path, header string
		status               int
		want                 string
	}{
		{"PUT", "/v1/kv/a/b%20c%3F", asRoot, 200, "true"},
		{"GET", "/v1/kv/a/b%20c%3F", reader, 200, `"Key": "a/b c?"`},
		{"PUT", "/v1/kv/a", reader, 403, "key:write"},
		{"GET", "/v1/kv/blocked", asRoot, 403, "block_endpoints"},
		// None of these may run as the agent's default token.
		{"GET", "/v1/kv/a", "Accept: */*", 403, "no token"},
		{"GET", "/v1/kv/a", "Authorization: Bearer  ", 403, "no token"},
		{"GET", "/v1/kv/a", "Authorization: Bearer anonymous", 403, "no token"},
		{"GET", "/v1/kv/a?token=", reader, 403, "no token"},
		{"GET", "/v1/kv/a", "Authorization: Bearer wrong", 403, "ACL not found"},
		{"GET", "/v1/snapshot", asRoot, 403, "does not use that route"},
		{"GET", "/v1/kv/../snapshot", asRoot, 403, "does not use that route"},
		{"GET", "/v1/kv/%2e%2e/snapshot", asRoot, 403, "does not use that route"},
	} {
		if status, _, text := browse(t, c.method, nomad.URL()+"/ui/other"+c.path, "x", c.header); status != c.status || !strings.Contains(text, c.want) {
			t.Errorf("%s %s with %.24q: %d %s", c.method, c.path, c.header, status, text)
		}
	}
	const job = `{"Job": {"ID": "shop", "Datacenters": ["far"], "TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}}]}]}}`
	for _, c := range []struct {
		path, header string
		status       int
	}{{"/v1/jobs", asRoot, 200}, {"/v1/jobs", reader, 403}, {"/v1/jobs", "Accept: */*", 403}, {"/v1/system/gc", asRoot, 403}} {
		if status, _, text := browse(t, "PUT", consul.URL()+"/ui/other"+c.path, job, c.header); status != c.status {
			t.Errorf("PUT %s with %.24q: %d %s", c.path, c.header, status, text)
		}
	}
}

func TestWithACLsOffTheBridgeIsForThisMachine(t *testing.T) {
	_, nomad := agenttest.StartBoth(t, `http_config { allow_write_http_from = ["192.0.2.0/24"] }`, "")
	url := nomad.URL() + "/ui/other/v1/kv/a"
	if status, _, text := browse(t, "GET", url, ""); status != http.StatusNotFound {
		t.Errorf("from this machine: %d %s", status, text)
	}
	if status, _, text := browse(t, "GET", url, "", "X-Forwarded-For: 192.0.2.1"); status != http.StatusForbidden || !strings.Contains(text, "another machine") {
		t.Errorf("through a proxy: %d %s", status, text)
	}
	nomad.Do("", "PUT", "/ui/other/v1/kv/a", "x").Want(http.StatusForbidden, "allow_write_http_from")
}

func TestOtherOriginsCannotWrite(t *testing.T) {
	const trusted = "https://tools.example"
	consul, nomad := agenttest.StartBoth(t, `http_config { response_headers { Access-Control-Allow-Origin = "`+trusted+`" } }`,
		`http_api_response_headers { Access-Control-Allow-Origin = "*" }`)
	port := fmt.Sprint(":", consul.Ports.HTTP)
	for _, c := range []struct {
		headers []string
		writes  bool
	}{
		{nil, true},
		{[]string{"Origin: " + consul.URL(), "Sec-Fetch-Site: same-origin"}, true},
		{[]string{"Origin: http://localhost" + port, "Host: localhost" + port}, true},
		{[]string{"Origin: " + trusted, "Sec-Fetch-Site: cross-site"}, true},
		{[]string{"Origin: https://other.example"}, false},
		{[]string{"Origin: null"}, false},
		{[]string{"Origin: http://127.0.0.1:1", "Sec-Fetch-Site: same-site"}, false},
		{[]string{"Origin: http://rebound.example" + port, "Host: rebound.example" + port}, false},
	} {
		consul.Do("", "DELETE", "/v1/kv/a", nil).Want(http.StatusOK)
		_, _, text := browse(t, "PUT", consul.URL()+"/v1/kv/a", "x", c.headers...)
		if wrote := consul.Do("", "GET", "/v1/kv/a", nil).Status == http.StatusOK; wrote != c.writes {
			t.Errorf("with %q: wrote is %v: %s", c.headers, wrote, text)
		}
	}
	for _, c := range [][3]string{
		{"POST", "/v1/system/gc", "Origin: https://other.example"},
		{"PUT", "/ui/other/v1/kv/a", "Origin: https://other.example"},
		{"GET", "/v1/client/gc", "User-Agent: Mozilla/5.0"},
	} {
		if status, _, text := browse(t, c[0], nomad.URL()+c[1], "", c[2]); status != http.StatusForbidden {
			t.Errorf("%q: %d %s", c, status, text)
		}
	}
}

// A websocket starts as a GET, and runs a command in a task.
func TestAReboundPageCannotOpenAWebsocket(t *testing.T) {
	_, nomad := agenttest.StartBoth(t, "", "")
	for _, c := range []struct {
		host, client string
		refused      bool
	}{
		{"rebound.example", "Mozilla/5.0", true},
		{"localhost", "Mozilla/5.0", false},
		{"alias.example", "Python/3", false},
	} {
		host := fmt.Sprint(c.host, ":", nomad.Ports.HTTP)
		status, _, text := browse(t, "GET", nomad.URL()+"/v1/client/allocation/"+root+"/exec", "",
			"Host: "+host, "Origin: http://"+host, "User-Agent: "+c.client, "Connection: Upgrade", "Upgrade: websocket")
		if (status == http.StatusForbidden) != c.refused {
			t.Errorf("%s as %s: %d %s", c.client, c.host, status, text)
		}
	}
}

func TestAReboundPageReadsNothing(t *testing.T) {
	const trusted, firefox = "consul.corp.example", "User-Agent: Mozilla/5.0 (X11; Linux x86_64)"
	consul, nomad := agenttest.StartBoth(t, `http_config { response_headers { Access-Control-Allow-Origin = "http://`+trusted+`" } }`,
		`http_api_response_headers { Access-Control-Allow-Origin = "http://`+trusted+`" }`)
	consul.Do("", "PUT", "/v1/kv/a", "x").Want(http.StatusOK)
	urls := []string{
		consul.URL() + "/v1/kv/a", consul.URL() + "/ui/", consul.URL() + "/ui/other/v1/nodes",
		nomad.URL() + "/v1/jobs", nomad.URL() + "/ui/about.json", nomad.URL() + "/ui/other/v1/kv/a",
	}
	for name, c := range map[string]struct {
		headers []string
		served  bool
	}{
		"a rebound page":                  {[]string{"Host: page.example:8500", firefox, "Referer: http://page.example:8500/"}, false},
		"one that hides its address":      {[]string{"Host: page.example:8500", firefox}, false},
		"one that passes for a program":   {[]string{"Host: page.example", "User-Agent: curl/8", "Accept-Language: "}, false},
		"one that passes for a proxy":     {[]string{"Host: page.example", firefox, "X-Forwarded-Proto: https", "X-Forwarded-Host: localhost"}, false},
		"a name that starts as localhost": {[]string{"Host: localhost.page.example", firefox}, false},
		"a name that ends as localhost":   {[]string{"Host: notlocalhost", firefox}, false},
		"localhost":                       {[]string{"Host: LocalHost:8500", firefox}, true},
		"a name under localhost":          {[]string{"Host: consul.localhost", firefox}, true},
		"an IPv4 address":                 {[]string{"Host: 127.0.0.1:8500", firefox}, true},
		"an IPv6 address":                 {[]string{"Host: [::1]:8500", firefox}, true},
		"a trusted name":                  {[]string{"Host: " + trusted, firefox}, true},
		"a program that uses a name":      {[]string{"Host: alias.example:8500", "User-Agent: python-requests/2"}, true},
		"Node's fetch":                    {[]string{"Host: alias.example", "User-Agent: node", "Accept-Language: *", "Sec-Fetch-Mode: cors"}, true},
		"a proxy that serves HTTPS":       {[]string{"Host: alias.example", firefox, "Sec-Fetch-Mode: cors", "Referer: https://alias.example/ui/"}, true},
	} {
		for _, url := range urls {
			status, _, text := browse(t, "GET", url, "", c.headers...)
			told := status == http.StatusForbidden && strings.Contains(text, "as localhost") && strings.Contains(text, "Access-Control-Allow-Origin")
			if c.served && status != http.StatusOK || !c.served && !told {
				t.Errorf("%s at %s: %d %.200s", name, url, status, text)
			}
		}
	}
}
