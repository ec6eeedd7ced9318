package server_test

import (
	"os/exec"
	"strings"
	"testing"
)

// layers lists the packages under internal/ from the bottom up. A package may
// import those on earlier lines, and its own sub-packages.
var layers = []string{
	"version kube/kubeapi kube/claim hcltree pattern budget stall store listener tlsconf logging",
	"acl cluster proxyconf",
	"filter workload/jobspec join proxy",
	"route workload/driver",
	"replica ui",
	"audit explain identity workload/absent keyring snapshot telemetry discovery/catalog workload/namespace workload/pool workload/settings",
	"access discovery/session discovery/member discovery/event discovery/coordinate discovery/check discovery/mesh workload/node workload/job kube/inject kube/podlogin",
	"federation upgrade discovery/kv discovery/query discovery/quorum discovery/local workload/alloc kube/catalogsync",
	"doctor lost discovery/txn discovery/dns workload/deploy workload/relay workload/service workload/keys",
	"workload/drain workload/scheduler workload/variable workload/gc workload/runner",
	"workload/stream workload/search",
	"workload",
	"config kube/setup",
	"agent cli",
}

func place(pkg string) (layer int, room string) {
	for layer, line := range layers {
		for room := range strings.FieldsSeq(line) {
			if strings.HasPrefix(pkg+"/", "muster/internal/"+room+"/") {
				return layer, room
			}
		}
	}
	return -1, ""
}

func goList(t *testing.T, args ...string) []string {
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestImportsRunOneWay(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "muster/internal/...") {
		pkg, imports, _ := strings.Cut(line, " ")
		layer, room := place(pkg)
		if strings.HasSuffix(pkg, "test") {
			continue
		} else if layer < 0 {
			t.Errorf("%s has no place in layers", pkg)
		}
		for imported := range strings.FieldsSeq(imports) {
			above, other := place(imported)
			if other != "" && other != room && (above >= layer || room == "acl" && other != "hcltree") {
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
}

func TestTheBinaryHoldsNoTestCodeAndNoConsulServerCode(t *testing.T) {
	for _, pkg := range goList(t, "-deps", "muster/cmd/muster") {
		fromServer := strings.HasPrefix(pkg, "github.com/hashicorp/consul/") && !strings.HasPrefix(pkg, "github.com/hashicorp/consul/api")
		if fromServer || strings.HasPrefix(pkg, "muster/") && strings.HasSuffix(pkg, "test") {
			t.Errorf("the binary imports %s", pkg)
		}
	}
}
