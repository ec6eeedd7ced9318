package gossip_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	oldKey      = "d8wu8CSUrqgtjVsvcBPmhQ=="
	newKey      = "pUqJrVyVRj5jsiYEkM/tFQYfWyJIv4s3XkvDwy7Cu5s="
	keyringPath = "/v1/operator/keyring"
)

func encrypt(key string) string { return fmt.Sprintf("encrypt = %q", key) }
func keyBody(key string) string { return fmt.Sprintf(`{"Key": %q}`, key) }

func (n *node) keyringFile() string { return filepath.Join(n.dir, "serf", "local.keyring") }

func (n *node) wantKeys(primary string, keys map[string]int) {
	n.T.Helper()
	pools, err := n.Client("").Operator().KeyringList(nil)
	if err != nil {
		n.T.Fatal(err)
	}
	if got := pools[0]; !maps.Equal(got.Keys, keys) || !maps.Equal(got.PrimaryKeys, map[string]int{primary: got.NumNodes}) {
		n.T.Fatalf("%s lists %+v, want %v with primary %s", n.name, got, keys, primary)
	}
}

func TestRotationOutlivesARestart(t *testing.T) {
	t.Parallel()
	alpha, bravo, charlie := trio(t, encrypt(oldKey))
	bravo.Do("", "PUT", keyringPath, keyBody(newKey)).Want(http.StatusConflict, `"alpha", "bravo", "charlie": install it first`)
	bravo.Do("", "POST", keyringPath+"?relay-factor=1", keyBody(newKey)).Want(http.StatusOK)
	charlie.wantKeys(oldKey, map[string]int{oldKey: 3, newKey: 3})
	alpha.Do("", "DELETE", keyringPath, keyBody(oldKey)).Want(http.StatusConflict, "primary")
	charlie.Do("", "PUT", keyringPath, keyBody(newKey)).Want(http.StatusOK)
	alpha.Do("", "DELETE", keyringPath, keyBody(oldKey)).Want(http.StatusOK)
	bravo.wantKeys(newKey, map[string]int{newKey: 3})

	logs := alpha.log.String() + bravo.log.String() + charlie.log.String()
	bravo.stop()
	awaitPool(alpha, bravo.start(encrypt(oldKey)), charlie)
	bravo.awaitLog("`encrypt` is ignored")
	bravo.wantKeys(newKey, map[string]int{newKey: 3})
	if info, err := os.Stat(bravo.keyringFile()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the keyring file: %v, %v", info, err)
	}

	for _, hcl := range []string{encrypt(oldKey), ""} {
		newNode(t, "delta").start(hcl).Do("", "PUT", "/v1/agent/join/"+alpha.address(), nil).Want(http.StatusInternalServerError)
	}
	if _, in := alpha.view()["delta"]; in {
		t.Error("an agent without the key got in")
	}
	if logs += alpha.log.String() + bravo.log.String(); strings.Contains(logs, oldKey) || strings.Contains(logs, newKey) {
		t.Error("a key was logged")
	}
}

func TestPartialFailureNamesTheAgents(t *testing.T) {
	t.Parallel()
	alpha, bravo, charlie := trio(t, encrypt(oldKey)+`, gossip_lan { suspicion_mult = 100 }`) // charlie will seem alive throughout
	if err := errors.Join(os.Remove(bravo.keyringFile()), os.Mkdir(bravo.keyringFile(), 0o700)); err != nil {
		t.Fatal(err)
	}
	charlie.stop()
	alpha.Do("", "POST", keyringPath, keyBody(newKey)).
		Want(http.StatusInternalServerError, "2 of 3 agents", `"bravo" (Failed to write keyring file`, `"charlie" (no reply)`)
}

func TestKeyringMistakes(t *testing.T) {
	t.Parallel()
	n := newNode(t, "alpha").start(encrypt(oldKey), "disable_keyring_file = true")
	for _, body := range []string{"", keyBody(""), keyBody("c2hvcnQ="), keyBody("s3cret!"), "s3cret"} {
		if reply := n.Do("", "POST", keyringPath, body).Want(http.StatusBadRequest); strings.Contains(reply.Body, "s3cret") {
			t.Errorf("%q is echoed: %s", body, reply.Body)
		}
	}
	for _, query := range []string{"?relay-factor=6", "?local-only=true"} {
		n.Do("", "POST", keyringPath+query, keyBody(newKey)).Want(http.StatusBadRequest)
	}
	for i := range 15 {
		n.Do("", "POST", keyringPath, keyBody(fmt.Sprintf("%042dA=", i))).Want(http.StatusOK)
	}
	n.Do("", "POST", keyringPath, keyBody(newKey)).Want(http.StatusConflict, "limit")
	n.Do("", "GET", keyringPath, nil).Want(http.StatusOK, fmt.Sprintf("%042dA=", 14))
	if _, err := os.Stat(n.keyringFile()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with disable_keyring_file: %v", err)
	}

	n.stop()
	n.start().Do("", "GET", keyringPath, nil).Want(http.StatusBadRequest, "encryption not enabled")
	n.stop()
	if err := os.WriteFile(n.keyringFile(), []byte(`["`+oldKey), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := n.try(); err == nil || !strings.Contains(err.Error(), "local.keyring is not a JSON list") {
		t.Errorf("with half a keyring file: %v", err)
	}
}

func TestEncryptionCanBeTurnedOnInSteps(t *testing.T) {
	t.Parallel()
	alpha := newNode(t, "alpha").start(leader)
	bravo := newNode(t, "bravo").start(joining(alpha), encrypt(oldKey), "encrypt_verify_incoming = false, encrypt_verify_outgoing = false")
	awaitPool(alpha, bravo)
	alpha.stop()
	awaitPool(alpha.start(leader, joining(bravo), encrypt(oldKey), "encrypt_verify_incoming = false"), bravo)
}
