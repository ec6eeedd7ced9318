package server_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// folders lists what is under internal/. A package may import from its own folder and from earlier ones.
var folders = strings.Fields("lib acl store cluster api ops auth consul mesh nomad ui kube config agent cli")

// folderOf returns the folder that holds a package, or "" if it is not under internal/.
func folderOf(pkg string) string {
	path, internal := strings.CutPrefix(pkg, "muster/internal/")
	if !internal {
		return ""
	}
	folder, _, _ := strings.Cut(path, "/")
	return folder
}

func mayImport(from, to string) bool {
	if from == "nomad" && (to == "consul" || to == "mesh") {
		return false
	}
	return slices.Index(folders, to) <= slices.Index(folders, from)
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
		if !slices.Contains(folders, folderOf(pkg)) {
			t.Errorf("%s is in none of the folders", pkg)
		}
		if strings.HasSuffix(pkg, "test") { // a helper for tests, which the binary never holds
			continue
		}
		for imported := range strings.FieldsSeq(imports) {
			if !mayImport(folderOf(pkg), folderOf(imported)) {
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
