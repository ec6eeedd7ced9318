package wire

import (
	"net/http"
	"strconv"
)

// Headers that explain what happened to a request.
const (
	DecisionHeader = "X-Muster-Decision"
	MissingHeader  = "X-Muster-Missing-Permission"
	WarningHeader  = "X-Muster-Warning"
	FilteredHeader = "X-Consul-Results-Filtered-By-ACLs"
	// NomadFilteredHeader is FilteredHeader on the Nomad API.
	NomadFilteredHeader = "X-Nomad-Results-Filtered-By-ACLs"
)

// NextTokenHeader carries the key at which the next page of a list begins.
const NextTokenHeader = "X-Nomad-Nexttoken"

// IndexOf returns the index in a reply's headers, or 0 if there is none.
func (api API) IndexOf(header http.Header) uint64 {
	index, _ := strconv.ParseUint(header.Get(api.IndexHeader()), 10, 64)
	return index
}
