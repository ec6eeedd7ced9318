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
}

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

// NoPath refuses a datacenter that is not known.
func NoPath(datacenter string) error { return BadRequest("No path to datacenter %.64q", datacenter) }

// StatusOf returns the status of the *Error in err's chain, or 0 if there is none.
func StatusOf(err error) int {
	if known, ok := errors.AsType[*Error](err); ok {
		return known.Status
	}
	return 0
}
