package catalog

import (
	"fmt"

	"muster/internal/lib/pattern"
)

// MeshNamePattern is what SPIFFE allows between slashes. Nothing in it needs escaping, so a name has one spelling.
const MeshNamePattern = `[A-Za-z0-9._-]{1,256}`

var meshName = pattern.New(`^` + MeshNamePattern + `$`)

// IsMeshName reports whether a service's name can stand in a SPIFFE ID.
func IsMeshName(name string) bool { return meshName.MatchString(name) && name != "." && name != ".." }

// MeshNameWarning returns a warning if no certificate of the mesh can have the name, and otherwise "".
func MeshNameWarning(name string) string {
	if IsMeshName(name) {
		return ""
	}
	return fmt.Sprintf("no service in the mesh can be named %+.100q: a name there is 1 to 256 letters, digits, dots, dashes and underscores", name)
}
