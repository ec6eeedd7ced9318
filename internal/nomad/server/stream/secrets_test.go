package stream_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
)

func TestVariableEventsGoByPathAndHoldNoItems(t *testing.T) {
	c := start(t)
	for _, path := range []string{"app/a", "db/b", "app/a?namespace=prod"} {
		c.Do(root, "PUT", "/v1/var/"+path, `{"Items": {"password": "hunter2"}}`).Want(http.StatusOK)
	}
	var locked api.Variable
	c.Do(root, "PUT", "/v1/var/app/lock?lock-acquire", `{"Lock": {"TTL": "1m"}}`).Into(&locked)
	c.Do(root, "DELETE", "/v1/var/app/a", nil)
	c.Do(root, "PUT", "/v1/var/app/end", `{"Items": {"a": "b"}}`).Want(http.StatusOK)

	lister := c.Token(`namespace "default" { variables { path "app/*" { capabilities = ["list"] } } }`)
	for _, test := range []struct {
		secret, query, want string
		filtered            bool
	}{
		{root, "topic=Variable", "default:app/a default:db/b default:app/lock default:app/a-", false},
		{root, "topic=Variable:app/a&topic=Variable:app/end&namespace=*", "default:app/a prod:app/a default:app/a-", false},
		{lister, "topic=Variable", "default:app/a default:app/lock default:app/a-", true},
		{lister, "namespace=*", "default:app/a default:app/lock default:app/a-", true},
		{lister, "topic=Variable:app/lock&topic=Variable:app/end", "default:app/lock", false},
	} {
		s := subscribe(t, c, test.secret, test.query)
		var got []string
		for _, e := range s.until("app/end") {
			text, _ := json.Marshal(e.Payload)
			var payload struct {
				Metadata api.VariableMetadata
				Deleted  bool
			}
			c.Must(json.Unmarshal(text, &payload))
			if e.Type != "VariableUpdated" || strings.Contains(string(text), "password") || strings.Contains(string(text), locked.Lock.ID) {
				t.Errorf("?%s: %s has %s", test.query, e.Type, text)
			}
			got = append(got, fmt.Sprint(payload.Metadata.Namespace, ":", e.Key, map[bool]string{true: "-"}[payload.Deleted]))
		}
		if filtered := s.header.Get(wire.NomadFilteredHeader) != ""; strings.Join(got, " ") != test.want || filtered != test.filtered {
			t.Errorf("?%s: got %q, filtered %v; want %q", test.query, got, filtered, test.want)
		}
	}
	for _, query := range []string{"topic=Variable:db/b", "topic=Variable&namespace=prod", "topic=ACLToken", "topic=ACLPolicy", "topic=ACLRole"} {
		c.Do(lister, "GET", "/v1/event/stream?"+query, nil).Want(http.StatusForbidden)
	}
}
