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
	// CodeHeader holds the Code of an error that has one.
	CodeHeader     = "X-Muster-Error"
	FilteredHeader = "X-Consul-Results-Filtered-By-ACLs"
	// NomadFilteredHeader is FilteredHeader on the Nomad API.
	NomadFilteredHeader = "X-Nomad-Results-Filtered-By-ACLs"
)

// PollingHeader marks a request that a program repeats to keep a view current, as the console does. The decision log
// records its denial once for all its repeats, and lists it after the others. The audit log and the metrics count each.
const PollingHeader = "X-Muster-Polling"

// NextTokenHeader carries the key at which the next page of a list begins.
const NextTokenHeader = "X-Nomad-Nexttoken"

// IndexOf returns the index in a reply's headers, or 0 if there is none.
func (api API) IndexOf(header http.Header) uint64 {
	index, _ := strconv.ParseUint(header.Get(api.IndexHeader()), 10, 64)
	return index
}
