package server_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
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

// Commands and hooks run on every server, with no request at hand, so their files have no use for the router.
func TestApplyImportsNoRouter(t *testing.T) {
	for _, dir := range goList(t, "-f", "{{.Dir}}", "muster/internal/...") {
		files, _ := filepath.Glob(filepath.Join(dir, "*.go"))
		for _, file := range files {
			source, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			applies := bytes.Contains(source, []byte("*store.Tx")) && !strings.HasSuffix(file, "_test.go")
			if applies && bytes.Contains(source, []byte(`"muster/internal/api/route"`)) {
				t.Errorf("%s has a command or hook, and imports the router: move its handlers to another file", file)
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

// The two sides of the scheduler share only nodeapi, jobspec and authz.
func TestTheSchedulersClientImportsNothingOfItsServers(t *testing.T) {
	for _, pkg := range goList(t, "-deps", "muster/internal/nomad/client") {
		if strings.HasPrefix(pkg, "muster/internal/nomad/server") {
			t.Errorf("the client imports %s", pkg)
		}
	}
}
