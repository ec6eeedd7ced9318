package route_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestANameInAPathIsTakenAsItIs(t *testing.T) {
	s := openShop(t)
	for written, name := range map[string]string{
		"a//b": "a//b", "/a": "/a", "a/": "a/", ".": ".", "..": "..", "../boxes": "../boxes", "c/%2e%2e": "c/..",
		"d%2F%2Fe": "d//e", "%252F": "%2F", "%3F%23%20+": "?# +",
	} {
		s.Do(root, "PUT", "/box/"+written, nil).Want(http.StatusOK)
		if boxes.Get(s.State(), name) == nil {
			t.Errorf("PUT /box/%s made no box %q", written, name)
		}
	}
}

func TestARedirectChangesNoName(t *testing.T) {
	s := openShop(t)
	for request, want := range map[string]string{
		"PUT //box/a%2Fb?x=1": "/box/a%2Fb?x=1", "GET //boxes": "/boxes", "GET /box": "/box/",
		"PUT /box": "", "PUT //box/a/..": "", "PUT /./box/a": "", "GET //example.com": "",
	} {
		method, path, _ := strings.Cut(request, " ")
		reply := s.Do(root, method, path, nil)
		if got := reply.Header.Get("Location"); got != want || want == "" && reply.Status != http.StatusNotFound {
			t.Errorf("%s: got %d to %q, want %q", request, reply.Status, got, want)
		}
	}
}
