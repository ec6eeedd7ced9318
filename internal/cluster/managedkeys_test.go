package cluster

import (
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/serf/serf"
)

func TestAManagedPoolAnswersNoKeyQuery(t *testing.T) {
	config := poolConfig("alpha", "1")
	config.ManagedKeys = [][]byte{oldKey, newKey}
	p := openPool(t, config)
	for _, op := range []KeyOp{ListKeys, InstallKey, UseKey, RemoveKey} {
		if reply := queryKeys(t, p, op, newKey); reply.Result || reply.Keys != nil {
			t.Errorf("%s: %+v", op, reply)
		}
	}
	if !reflect.DeepEqual(p.Keys(), config.ManagedKeys) || !p.EncryptionEnabled() {
		t.Errorf("the keyring is %v", p.Keys())
	}

	other := poolConfig("bravo", "2")
	other.Key = oldKey
	holder := openPool(t, other)
	if err := p.SetKeys([][]byte{newKey}); err != nil {
		t.Fatal(err)
	}
	if join(holder, p) == nil || join(openPool(t, poolConfig("charlie", "3")), p) == nil {
		t.Error("the pool admits a removed key, or plain text")
	}
}

func TestAnExcludedMemberIsHiddenAndKeepsNobodyElseOut(t *testing.T) {
	alpha, bravo, charlie := openPool(t, poolConfig("alpha", "1")), openPool(t, poolConfig("bravo", "2")), openPool(t, poolConfig("charlie", "3"))
	if err := join(bravo, alpha); err != nil {
		t.Fatal(err)
	}
	awaitStatus(t, alpha, "bravo", serf.StatusAlive)
	charlie.Exclude([]string{"2"})
	if err := join(charlie, alpha); err != nil {
		t.Fatal(err)
	}
	awaitStatus(t, alpha, "charlie", serf.StatusAlive)
	alpha.Exclude([]string{"2"})
	for _, p := range []*Pool{alpha, charlie} {
		var names []string
		for _, m := range p.Members() {
			names = append(names, m.Name)
		}
		if got := strings.Join(names, " "); got != "alpha charlie" {
			t.Errorf("%s lists %s", p.LocalMember().Name, got)
		}
	}
}
