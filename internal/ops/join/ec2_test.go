package join

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=AKID/(\d{8}/eu-west-1/ec2/aws4_request), SignedHeaders=(\S+), Signature=(\w+)$`)

// signed checks Signature Version 4 without the SDK's help.
func signed(r *http.Request, body []byte) bool {
	parts := authorization.FindStringSubmatch(r.Header.Get("Authorization"))
	if parts == nil {
		return false
	}
	r.Header.Set("Host", r.Host)
	var headers strings.Builder
	for name := range strings.SplitSeq(parts[2], ";") {
		fmt.Fprintf(&headers, "%s:%s\n", name, r.Header.Get(name))
	}
	canonical := fmt.Sprintf("%s\n%s\n\n%s\n%s\n%x", r.Method, r.URL.Path, &headers, parts[2], sha256.Sum256(body))
	text := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", r.Header.Get("X-Amz-Date"), parts[1], sha256.Sum256([]byte(canonical)))
	key := []byte("AWS4" + secret)
	for _, step := range append(strings.Split(parts[1], "/"), text) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(step))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", key) == parts[3]
}

// fakeEC2 serves one instance a page to callers with that session token, and returns an entry that reaches it.
func fakeEC2(t *testing.T, sessionToken string) string {
	instances := []struct{ role, state, addresses string }{
		{"a server", "running", `<privateIpAddress>127.0.1.1</privateIpAddress><ipAddress>127.0.2.1</ipAddress>`},
		{"a server", "stopped", `<privateIpAddress>127.0.1.2</privateIpAddress>`},
		{"client", "running", `<privateIpAddress>127.0.1.3</privateIpAddress>`},
		{"a server", "running", `<privateIpAddress>127.0.1.4</privateIpAddress><networkInterfaceSet><item><privateIpAddress>127.0.1.5</privateIpAddress>
			<ipv6AddressesSet><item><ipv6Address>::1</ipv6Address></item></ipv6AddressesSet></item></networkInterfaceSet>`},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		form, _ := url.ParseQuery(string(body))
		if !signed(r, body) || r.Header.Get("X-Amz-Security-Token") != sessionToken || form.Get("Action") != "DescribeInstances" {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `<Response><Errors><Error><Code>AuthFailure</Code><Message>%s</Message></Error></Errors></Response>`, secret)
			return
		}
		filters := map[string]string{}
		for _, n := range []string{"1", "2"} {
			filters[form.Get("Filter."+n+".Name")] = form.Get("Filter." + n + ".Value.1")
		}
		at, _ := strconv.Atoi(form.Get("NextToken"))
		var page string
		if i := instances[at]; i.role == filters["tag:role"] && i.state == filters["instance-state-name"] {
			page = "<reservationSet><item><instancesSet><item>" + i.addresses + "</item></instancesSet></item></reservationSet>"
		}
		if at+1 < len(instances) {
			page += fmt.Sprintf("<nextToken>%d</nextToken>", at+1)
		}
		fmt.Fprintf(w, `<?xml version="1.0" encoding="UTF-8"?>
			<DescribeInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">%s</DescribeInstancesResponse>`, page)
	}))
	t.Cleanup(server.Close)
	return `provider=aws tag_key=role tag_value="a server" endpoint=` + server.URL
}

const keys = " region=eu-west-1 access_key_id=AKID secret_access_key=" + secret

func TestEC2WithKeysInTheEntry(t *testing.T) {
	entry := fakeEC2(t, "s3cret-session") + keys + " session_token=s3cret-session"
	wantFound(t, entry, "127.0.1.1:8301", "127.0.1.4:8301")
	wantFound(t, entry+" addr_type=public_v4", "127.0.2.1:8301")
	wantFound(t, entry+" addr_type=public_v6", "[::1]:8301")
}

func TestEC2WithTheCredentialChain(t *testing.T) {
	entry, dir := fakeEC2(t, ""), t.TempDir()
	for name, text := range map[string]string{
		"AWS_CONFIG_FILE":             "[default]\nregion = eu-west-1\n",
		"AWS_SHARED_CREDENTIALS_FILE": "[default]\naws_access_key_id = AKID\naws_secret_access_key = " + secret + "\n",
	} {
		t.Setenv(name, filepath.Join(dir, name))
		if err := os.WriteFile(os.Getenv(name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	wantFound(t, entry, "127.0.1.1:8301", "127.0.1.4:8301")

	t.Setenv("AWS_ACCESS_KEY_ID", "AKID")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "another-s3cret")
	_, err := find(t.Context(), entry)
	wantError(t, "the environment's wrong key", err, "401 AuthFailure")
}

func TestEC2Failures(t *testing.T) {
	entry := fakeEC2(t, "")
	for entry, want := range map[string]string{
		entry:                       "region",
		entry + " region=eu-west-1": "found no credentials",
		entry + keys + "x":          "401 AuthFailure",
		strings.Replace(entry, "a server", "nothing", 1) + keys: "no running instance",
	} {
		_, err := find(t.Context(), entry)
		wantError(t, entry, err, want)
	}
}
