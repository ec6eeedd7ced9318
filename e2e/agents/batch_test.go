package agents_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"muster/internal/agent/agenttest"
	"muster/internal/api/link"
)

func TestConcurrentReadsThroughAnAgentAreFreshAndAuthorised(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny, `log_level = "debug"`)
	client := join(t, server, "beta", fmt.Sprintf("acl { tokens { dns = %q } }", server.Token("dns", readAll)))
	var readers sync.WaitGroup
	for i := range 16 {
		name := fmt.Sprint("own-", i)
		token := server.Token(name, fmt.Sprintf(`key %q { policy = "read" }`, name))
		readers.Go(func() {
			for round := range 20 {
				address := fmt.Sprint("192.0.2.", round+1)
				server.Do(root, "PUT", "/v1/kv/"+name, strconv.Itoa(round))
				server.Do(root, "PUT", "/v1/catalog/register", fmt.Sprintf(`{"Node": %q, "Address": %q, "Service": {"Service": %[1]q}}`, name, address))
				for _, mode := range []string{"", "&consistent"} {
					if got := client.Do(token, "GET", "/v1/kv/"+name+"?raw"+mode, nil).Body; got != strconv.Itoa(round) {
						t.Errorf("%s is %q after %d was written", name, got, round)
					}
				}
				if got := client.Do(token, "GET", fmt.Sprint("/v1/kv/own-", (i+1)%16), nil); got.Status != http.StatusForbidden {
					t.Errorf("another's key: %d %s", got.Status, got.Body)
				}
				if got := client.Do(token, "GET", "/v1/health/service/"+name, nil); strings.Contains(got.Body, name) {
					t.Errorf("a hidden service: %s", got.Body)
				}
				if got := resolve(client, name+".service.consul.", dns.TypeA); !strings.HasPrefix(got, "NOERROR 192.0.2.") {
					t.Errorf("DNS says %s", got)
				}
			}
		})
	}
	readers.Wait()
	if !strings.Contains(server.Log.String(), link.BatchPath) {
		t.Error("no batch was sent")
	}
}
