package guard_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"muster/internal/acl"
	"muster/internal/api/guard"
)

type denials []guard.Denial

func (d *denials) Record(denial guard.Denial) string {
	*d = append(*d, denial)
	return "decision-" + strconv.Itoa(len(*d))
}

func callerWith(t *testing.T, rules string) guard.Caller {
	t.Helper()
	policy, err := acl.Parse(acl.Source{Kind: acl.PolicyKind, Name: "test"}, acl.Consul, rules)
	if err != nil {
		t.Fatal(err)
	}
	return guard.Caller{Accessor: "accessor", Authorizer: acl.Compile(false, policy)}
}

const readsApp = `key_prefix "app/" { policy = "read" }`

func TestARefusalIsExplainedAndRecordedWithoutHTTP(t *testing.T) {
	var log denials
	op := &guard.Operation{Name: "test", Recorder: &log, Checks: []acl.Permission{acl.KeyWrite}}
	g := guard.New(op, guard.Named("write app/port"), callerWith(t, readsApp))
	err := g.Require(acl.KeyWrite.On("app/port"))
	if err == nil || !strings.Contains(err.Error(), "to allow:") || !strings.HasSuffix(err.Error(), "decision: decision-1") {
		t.Errorf("got %v", err)
	}
	if len(log) != 1 || log[0].Effect != guard.Refused || log[0].Request != "write app/port" || g.Result().Checked() {
		t.Errorf("recorded %+v", log)
	}
}

func TestASharedResultHoldsOnlyForRulesThatAnswerAlike(t *testing.T) {
	var log denials
	op := &guard.Operation{Name: "test", Recorder: &log, Filters: []acl.Permission{acl.KeyRead}, Shared: true}
	g := guard.New(op, guard.Named("list"), callerWith(t, readsApp))
	if !g.FilterRow(acl.KeyRead.OnStored("app/port")) || g.FilterRow(acl.KeyRead.OnStored("db/password")) {
		t.Fatal("the wrong rows show")
	}
	for rules, want := range map[string]bool{`key "app/port" { policy = "write" }`: true, `key_prefix "" { policy = "read" }`: false, ``: false} {
		if got := g.Result().HoldsFor(callerWith(t, rules).Authorizer); got != want {
			t.Errorf("HoldsFor(%s) = %v", rules, got)
		}
	}
	decision, missing := g.RecordHidden(g.Result())
	if decision != "decision-1" || !slices.Equal(missing, []acl.Permission{acl.KeyRead}) || log[0].Needs[0].Name != "db/password" {
		t.Errorf("got %q and %v, and recorded %+v", decision, missing, log)
	}
}

func TestAQuestionAboutAnUndeclaredPermissionPanics(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("it was answered")
		}
	}()
	g := guard.New(&guard.Operation{Name: "test"}, guard.Named("read"), callerWith(t, readsApp))
	g.Allows(acl.KeyRead.On("app/port"))
}
