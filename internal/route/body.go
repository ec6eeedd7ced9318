package route

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Bytes returns the whole body.
func (r *Request) Bytes() ([]byte, error) {
	var err error
	if r.body == nil {
		r.body, err = io.ReadAll(r.Body)
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, r.tooLarge()
	} else if err != nil {
		return nil, BadRequest("Request body could not be read: %v", err)
	}
	return r.body, nil
}

const uploadTimeout = time.Hour

// AllowUpload gives the client uploadTimeout to send a large body, in place of the server's usual limit.
func (r *Request) AllowUpload() {
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Now().Add(uploadTimeout))
}

func (r *Request) tooLarge() error {
	return Errorf(http.StatusRequestEntityTooLarge, "Request body too large, max size: %d bytes", r.route.MaxBody)
}

// Decode reads a JSON body into v. Keys match in any letter case, and unknown
// ones are skipped, because newer clients send every field that they know.
func (r *Request) Decode(v any) error { return r.decode(v, false) }

// DecodeOptional is Decode, except that an empty body leaves v as it is.
func (r *Request) DecodeOptional(v any) error { return r.decode(v, true) }

func (r *Request) decode(v any, optional bool) error {
	body, err := r.Bytes()
	switch {
	case err != nil, len(body) == 0 && optional:
		return err
	case len(body) == 0:
		return BadRequest("Request decode failed: the body is empty")
	}
	// A null changes nothing, and the decoders of some of Nomad's types panic on it.
	if body, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), body); err == nil && string(bytes.TrimSpace(body)) != "null" {
		err = json.Unmarshal(body, v)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		where := "the body"
		if wrong.Field != "" {
			where = "field " + wrong.Field
		}
		return BadRequest("Request decode failed: %s cannot be a JSON %s", where, wrong.Value)
	}
	if err != nil {
		return BadRequest("Request decode failed: %v", err)
	}
	return nil
}
