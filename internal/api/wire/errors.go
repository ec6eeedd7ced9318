package wire

import (
	"errors"
	"fmt"
	"net/http"
)

// An Error is a failure with the status and text that the client gets.
// Store commands may return one too.
type Error struct {
	Status  int
	Message string
	Code    Code // may be empty
}

// A Code tells apart the errors that Consul's and Nomad's statuses and texts do not.
type Code string

// The codes.
const (
	PermissionDenied Code = "permission-denied"
	UnknownToken     Code = "unknown-token"
	ACLsDisabled     Code = "acls-disabled"
	// Changed refuses a write that was meant for an earlier version of what is stored.
	Changed Code = "changed"
)

func (e *Error) Error() string { return e.Message }

// Errorf returns an *Error.
func Errorf(status int, format string, args ...any) error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// BadRequest is a 400.
func BadRequest(format string, args ...any) error {
	return Errorf(http.StatusBadRequest, format, args...)
}

// NotFound is a 404. From a blocking query it carries an index and blocks, like any other answer.
func NotFound(format string, args ...any) error { return Errorf(http.StatusNotFound, format, args...) }

// Conflict is a 409.
func Conflict(format string, args ...any) error { return Errorf(http.StatusConflict, format, args...) }

// ChangedSince is the 409 for a write whose check-and-set index is out of date.
func ChangedSince(format string, args ...any) error {
	return &Error{Status: http.StatusConflict, Message: fmt.Sprintf(format, args...), Code: Changed}
}

// NoPath refuses a datacenter that is not known.
func NoPath(datacenter string) error { return BadRequest("No path to datacenter %.64q", datacenter) }

// ReplyError returns the error that another agent's reply stands for.
func ReplyError(status int, header http.Header, text string) error {
	return &Error{Status: status, Message: text, Code: Code(header.Get(CodeHeader))}
}

// StatusOf returns the status of the *Error in err's chain, or 0 if there is none.
func StatusOf(err error) int {
	if known, ok := errors.AsType[*Error](err); ok {
		return known.Status
	}
	return 0
}
