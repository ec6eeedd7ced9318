package provider

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"muster/internal/lib/hcltree"
)

// This file has the attributes that hold a duration or a size, which can be spelt in many ways.

var (
	optionalDuration = schema.StringAttribute{Optional: true, Validators: []validator.String{parsedBy[time.Duration](parseDuration)}}
	optionalLeeway   = schema.StringAttribute{Optional: true, Validators: []validator.String{parsedBy[time.Duration](parseSignedDuration)}}
	optionalSize     = schema.StringAttribute{Optional: true, Validators: []validator.String{parsedBy[int64](parseSize)}}
)

// A parsedBy is a validator that accepts what the function can parse.
type parsedBy[T any] func(string) (T, error)

func (parsedBy[T]) Description(context.Context) string         { return "a number with its unit" }
func (parsedBy[T]) MarkdownDescription(context.Context) string { return "a number with its unit" }

func (parse parsedBy[T]) ValidateString(_ context.Context, req validator.StringRequest, resp *validator.StringResponse) {
	if _, err := parse(req.ConfigValue.ValueString()); err != nil { // The text is empty while the value is unknown.
		resp.Diagnostics.AddAttributeError(req.Path, "Invalid "+req.Path.String(), err.Error())
	}
}

func parseSignedDuration(text string) (time.Duration, error) {
	return time.ParseDuration(cmp.Or(text, "0"))
}

func parseDuration(text string) (time.Duration, error) {
	length, err := parseSignedDuration(text)
	if err != nil || length < 0 {
		return 0, errors.New(`expected a duration, such as "30s"`)
	}
	return length, nil
}

func parseSize(text string) (int64, error) {
	var size hcltree.ByteSize
	err := size.UnmarshalText([]byte(cmp.Or(text, "0")))
	return int64(size), err
}

// durationOf returns the value of an optionalDuration or an optionalLeeway, which is zero while it is unknown.
func durationOf(text string) time.Duration {
	length, _ := parseSignedDuration(text)
	return length
}

// sizeOf returns the bytes of an optionalSize, which are zero while it is unknown.
func sizeOf(text string) int64 {
	bytes, _ := parseSize(text)
	return bytes
}

// spellDuration returns was if that says length, and otherwise a text that does.
func spellDuration(length time.Duration, was string) string {
	switch {
	case durationOf(was) == length:
		return was
	case length == 0:
		return ""
	}
	return length.String()
}

// spellSize returns was if that says bytes, and otherwise a text that does.
func spellSize(bytes int64, was string) string {
	short := strings.ReplaceAll(humanize.IBytes(uint64(bytes)), " ", "")
	switch {
	case sizeOf(was) == bytes:
		return was
	case bytes == 0:
		return ""
	case sizeOf(short) == bytes:
		return short
	}
	return strconv.FormatInt(bytes, 10) + "B"
}

// keepEqual gives text the spelling of old if both are set and have the same value.
func keepEqual[T comparable](value func(string) T, text *string, old string) {
	if known(*text) != "" && old != "" && value(*text) == value(old) {
		*text = old
	}
}
