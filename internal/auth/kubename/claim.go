// Package kubename says which Kubernetes namespaces may use a service name. A name belongs to the
// namespace that first claimed it, unless the operator has listed the namespaces that share it.
package kubename

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// ListPath is the route of the Listing, and takes Settings.
	ListPath = "/v1/muster/kubernetes/names"
	// NamePath is followed by a service's name. It takes a Request, or releases the name.
	NamePath = "/v1/muster/kubernetes/name/"

	// Any stands for every name, or every namespace, in a Sharing.
	Any = "*"
)

// Fold returns a name as claims spell it. The catalog and DNS ignore letter case.
func Fold(service string) string { return strings.ToLower(service) }

// A Claim is a name with its owner. Only a name that several namespaces used before claims were kept has more than one.
type Claim struct {
	Service    string
	Namespaces []string
}

// A Sharing lists, by folded name, the only namespaces that may use it. Those under Any may use every name.
type Sharing map[string][]string

func includes(namespaces []string, namespace string) bool {
	return slices.Contains(namespaces, namespace) || slices.Contains(namespaces, Any)
}

// A Status says whether a namespace may use a name.
type Status int

// The statuses.
const (
	Taken   Status = iota // the name is another namespace's
	Free                  // the namespace may claim it
	Allowed               // the namespace owns or shares it
)

// StatusOf says whether a namespace may use a folded name. owners are the namespaces that have claimed the name.
func (s Sharing) StatusOf(service, namespace string, owners []string) Status {
	listed, isListed := s[service]
	switch {
	case includes(s[Any], namespace), includes(listed, namespace):
		return Allowed
	case isListed:
		return Taken
	case slices.Contains(owners, namespace):
		return Allowed
	case len(owners) == 0:
		return Free
	}
	return Taken
}

// Refusal returns the error for a name that is Taken. It does not name the owner, which the caller may have no right to know.
func Refusal(service, namespace string) error {
	return fmt.Errorf("the service name %[1]q belongs to another Kubernetes namespace than %[2]q: choose another name, "+
		"or have an operator share it (the chart's global.sharedServiceNames) or free it (muster kube release %[1]s)", service, namespace)
}

// A Listing is all that the servers know of names.
type Listing struct {
	// Enforced is false while a server is too old to keep claims.
	Enforced bool
	// Configured is true once the servers have taken Settings.
	Configured bool
	Claims     []Claim
	Shared     Sharing
}

// Settings replace the Sharing.
type Settings struct {
	Shared Sharing
	// InUse are the names that were registered before claims were kept. They count only in the first Settings.
	InUse []Claim `json:",omitempty" cbor:",omitempty"`
}

// A Request claims a name.
type Request struct{ Namespace string }
