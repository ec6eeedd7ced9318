package local

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestAFullPassFindsNothingLeftByThePassesOverChanges(t *testing.T) {
	a := start(t, Config{}, "")
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for step := range 200 {
		for range 1 + random.IntN(3) {
			service := pick("a", "b", "c")
			check := pick("x", "y", "service:a", "service:b")
			switch random.IntN(7) { // some of these name what is not there, and are refused
			case 0, 1:
				a.put(root, "service/register"+pick("", "?replace-existing-checks"), fmt.Sprintf(`{"ID": %q, "Name": %q, "Tags": [%q]%s}`,
					service, pick("web", "db"), pick("1", "2"), pick("", `, "Check": {"TTL": "1h"}`))).Want(200)
			case 2:
				a.put(root, "service/deregister/"+service, nil)
			case 3:
				a.put(root, "check/register", fmt.Sprintf(`{"Name": %q, "ServiceID": %q, "TTL": "1h"}`, check, pick("", service)))
			case 4:
				a.put(root, "check/deregister/"+check, nil)
			default:
				a.put(root, "check/"+pick("pass", "warn", "fail")+"/"+check, nil)
			}
		}
		index := a.State().Index
		had := a.inCatalog()
		a.resync()
		if a.State().Index != index {
			t.Fatalf("step %d: a full pass changed %q to %q", step, had, a.inCatalog())
		}
	}
}

func TestAPassReadsOnlyWhatHasChanged(t *testing.T) {
	a := start(t, Config{}, `service { name = "web", check { ttl = "1h" } } service { name = "db", check { ttl = "1h" } }
		check { name = "disk", ttl = "1h" } check { name = "load", ttl = "1h" }`)
	changed := changes{checks: map[string]bool{"service:web": true, "disk": true, "gone": true}}
	stored, err := a.registry.catalog.readNode(t.Context(), changed.query())
	must(t, err)
	if stored.Node == nil || len(stored.Services) != 1 || stored.Services[0].ID != "web" || len(stored.Checks) != 2 {
		t.Errorf("got %+v", stored)
	}
}
