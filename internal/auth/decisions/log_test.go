package decisions

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/guard"
)

func refuse(l *Log, accessor string, needs ...acl.Need) string {
	return l.Record(guard.Denial{Effect: guard.Refused, Caller: guard.Caller{Accessor: accessor, Authorizer: acl.Compile(false)}, Needs: needs})
}

func TestAFloodDisplacesOnlyItsOwnRecords(t *testing.T) {
	l := NewLog("alpha", false, hclog.NewNullLogger())
	quiet, first := refuse(l, "quiet", acl.KeyRead.On("a")), refuse(l, "loud", acl.KeyRead.On("b"))
	var last string
	for range 10 * maxRecordsPerToken {
		last = refuse(l, "loud", acl.KeyRead.On("b"))
	}
	if records := l.Records(""); l.Get(quiet) == nil || l.Get(first) != nil || records[0].ID != last || len(records) != maxRecordsPerToken+1 {
		t.Errorf("%d records; quiet %v, first %v", len(records), l.Get(quiet), l.Get(first))
	}
}

func TestTheLogIsBounded(t *testing.T) {
	l := NewLog("alpha", false, hclog.NewNullLogger())
	var needs []acl.Need
	for i := range 2 * maxChecks {
		needs = append(needs, acl.KeyRead.On(fmt.Sprint(i, strings.Repeat("x", 2*maxText))))
	}
	for i := range 2048 {
		refuse(l, fmt.Sprint(i), needs[:1+i%2*(len(needs)-1)]...)
	}
	held := 0
	for _, record := range l.Records("") {
		for _, check := range record.Checks {
			held += len(check.Name) + len(check.ToAllow)
		}
	}
	if held > maxBytes || held == 0 {
		t.Errorf("%d bytes for %d tokens", held, len(l.records.queues))
	}
}

func TestManyLoudTokensDoNotDisplaceAQuietOne(t *testing.T) {
	l := NewLog("alpha", false, hclog.NewNullLogger())
	quiet, long := refuse(l, "quiet", acl.KeyRead.On("a")), acl.KeyRead.On(strings.Repeat("x", maxText))
	const tokens, each = 100, 100
	for i := range tokens * each {
		refuse(l, fmt.Sprint(i%tokens), long)
	}
	groups := grouped(l.Records("7"))
	if held := len(l.Records("")); l.Get(quiet) == nil || held >= tokens*each || len(groups) != 1 || groups[0].Count != each {
		t.Errorf("quiet %v, %d held, groups %+v", l.Get(quiet), held, groups)
	}
}
