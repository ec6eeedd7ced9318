package client

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	consul "github.com/hashicorp/consul/api"
)

// maxErrorText is how many bytes of a reply's body go into an error.
const maxErrorText = 64 << 10

// A Reply is the agent's answer, with any status.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
	// Target is the path and query that the request had, for an error message.
	Target string
}

// Text returns the start of the body, for an error message.
func (r Reply) Text() string {
	return string(bytes.TrimSpace(r.Body[:min(len(r.Body), maxErrorText)]))
}

// Err returns nil if the status is 200. Otherwise it returns a StatusError of the official Consul
// library, whichever API answered, so that one test serves for that library's errors and for these.
func (r Reply) Err() error {
	if r.Status == http.StatusOK {
		return nil
	}
	return consul.StatusError{Code: r.Status, Body: r.Text()}
}

// ResponseErr is Reply.Err for a response from Open. If the status is 200, the body stays unread.
func ResponseErr(response *http.Response) error {
	if response.StatusCode == http.StatusOK {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorText)) // The status says enough without the body.
	return Reply{Status: response.StatusCode, Body: body}.Err()
}

// Status returns the HTTP status of the StatusError in err's chain, or 0 if there is none.
func Status(err error) int {
	failure, _ := errors.AsType[consul.StatusError](err)
	return failure.Code
}
