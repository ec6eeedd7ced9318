package cluster

import (
	"bytes"
	"encoding/base64"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var (
	oldKey = bytes.Repeat([]byte{1}, 32)
	newKey = bytes.Repeat([]byte{2}, 32)
)

// queryKeys returns the reply of a pool's only member.
func queryKeys(t *testing.T, p *Pool, op KeyOp, key []byte) KeyReply {
	t.Helper()
	replies, silent, err := p.QueryKeys(t.Context(), op, key, 0)
	if err != nil || len(silent) > 0 {
		t.Fatalf("%s: %v, with no reply from %q", op, err, silent)
	}
	return replies[p.LocalMember().Name]
}

func TestSerfAnswersKeyQueries(t *testing.T) {
	config := poolConfig("alpha", "1")
	config.Key = oldKey
	p := openPool(t, config)
	if reply := queryKeys(t, p, RemoveKey, oldKey); reply.Result || !strings.Contains(reply.Message, "primary key") {
		t.Errorf("removing the primary key: %+v", reply)
	}
	for _, step := range []struct {
		op  KeyOp
		key []byte
	}{{InstallKey, newKey}, {UseKey, newKey}, {RemoveKey, oldKey}} {
		if reply := queryKeys(t, p, step.op, step.key); !reply.Result {
			t.Fatalf("%s: %+v", step.op, reply)
		}
	}
	encoded := base64.StdEncoding.EncodeToString(newKey)
	want := KeyReply{Result: true, Keys: []string{encoded}, PrimaryKey: encoded}
	if got := queryKeys(t, p, ListKeys, nil); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestSerfWritesTheKeyringFileThatOpenKeyringReads(t *testing.T) {
	config := poolConfig("alpha", "1")
	config.Key = oldKey
	config.Dir = t.TempDir()
	p := openPool(t, config)
	queryKeys(t, p, InstallKey, newKey)
	queryKeys(t, p, UseKey, newKey)
	check(t, p.Close())
	if got := openPool(t, config).Keys(); !slices.EqualFunc(got, [][]byte{newKey, oldKey}, bytes.Equal) {
		t.Errorf("after a restart the keys are %x", got)
	}
}
