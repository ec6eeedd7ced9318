package nomad_test

import (
	"encoding/json"
	"net/url"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/hashicorp/nomad/api/contexts"

	"muster/internal/api/wire"
)

const pageSize = 100

// readLists reports the slowest page of each list, among the first pages of each way to ask for it.
func (f *fleet) readLists() {
	allocs, _, err := f.client.Allocations().List(&api.QueryOptions{PerPage: 1, Prefix: "a"}) // so that no start of its ID is a number
	f.must(err)
	for _, list := range []struct{ name, path, prefix string }{
		{"allocations", "/v1/allocations", "a"},
		{"jobs", "/v1/jobs", "job-1"},
		{"evaluations", "/v1/evaluations", "a"},
		{"deployments", "/v1/deployments", "a"},
		{"nodes", "/v1/nodes", "a"},
		{"node-allocations", "/v1/node/" + allocs[0].NodeID + "/allocations", ""},
		{"services", "/v1/services", "web-"},
		{"service", "/v1/service/web-0", ""},
	} {
		var first, later time.Duration
		for _, query := range []string{"", "&reverse=true", "&prefix=" + list.prefix, "&prefix=a0", "&prefix=a0b", "&prefix=a0b1c2d3"} {
			for _, namespace := range []string{"", "&namespace=*"} {
				path := list.path + "?per_page=100" + query + namespace
				spent, next := f.readPage(path, query == "")
				first = max(first, spent)
				for range 2 {
					if next != "" {
						spent, next = f.readPage(path+"&next_token="+url.QueryEscape(next), true)
						later = max(later, spent)
					}
				}
			}
		}
		f.metric(first.Seconds()*1000, list.name+"-first-page-ms")
		f.metric(later.Seconds()*1000, list.name+"-later-page-ms")
	}
	spent, _ := f.readPage("/v1/muster/jobs", true)
	f.metric(spent.Seconds()*1000, "muster-jobs-ms")
	f.search(allocs[0].ID)
}

// search reports the slowest of some queries of each search, given an allocation's ID. A number may be in any allocation's name, so it is reported apart.
func (f *fleet) search(id string) {
	for name, texts := range map[string][]string{
		"search": {"job-1", "web", "running", "failed", "absent", "job-1.web[7]", id[:4], id[:8], id}, "search-number": {"77"},
	} {
		var own, fuzzy time.Duration
		for _, text := range texts {
			spent, _ := f.readPage("/v1/muster/search?q="+url.QueryEscape(text), text != "failed" && text != "absent")
			own = max(own, spent)
			began := time.Now()
			_, _, err := f.client.Search().FuzzySearch(text, contexts.All, nil)
			f.must(err)
			fuzzy = max(fuzzy, time.Since(began))
		}
		f.metric(own.Seconds()*1000, name+"-ms")
		f.metric(fuzzy.Seconds()*1000, "fuzzy-"+name+"-ms")
	}
	began := time.Now()
	_, _, err := f.client.Search().PrefixSearch(id[:2], contexts.All, nil)
	f.must(err)
	f.metric(time.Since(began).Seconds()*1000, "prefix-search-ms")
}

// readPage returns how long a page took, and the token of the next one.
func (f *fleet) readPage(path string, hasRows bool) (spent time.Duration, next string) {
	began := time.Now()
	body, header, err := f.get(path)
	spent = time.Since(began)
	f.must(err)
	var rows []json.RawMessage
	f.must(json.Unmarshal(body, &rows))
	next = header.Get(wire.NextTokenHeader)
	if hasRows && len(rows) == 0 || next != "" && len(rows) != pageSize {
		f.b.Errorf("GET %s: %d rows, and the next token %q", path, len(rows), next)
	}
	return spent, next
}
