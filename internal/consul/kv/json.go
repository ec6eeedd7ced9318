package kv

import (
	"encoding/base64"
	"encoding/json"
	"strconv"
	"strings"
)

// A singleEntry is the reply to a read of one key, the commonest request of all.
// For speed it encodes itself, to the same bytes that json.Marshal would give.
type singleEntry [1]*Entry

// AppendJSON implements route.Appender.
func (s singleEntry) AppendJSON(b []byte) []byte {
	e := s[0]
	b = append(b, `[{"LockIndex":`...)
	b = strconv.AppendUint(b, e.LockIndex, 10)
	b = append(b, `,"Key":`...)
	b = appendString(b, e.Key)
	b = append(b, `,"Flags":`...)
	b = strconv.AppendUint(b, e.Flags, 10)
	if e.Value == nil {
		b = append(b, `,"Value":null`...)
	} else {
		b = append(b, `,"Value":"`...)
		b = base64.StdEncoding.AppendEncode(b, e.Value)
		b = append(b, '"')
	}
	if e.Session != "" {
		b = append(b, `,"Session":`...)
		b = appendString(b, e.Session)
	}
	b = append(b, `,"CreateIndex":`...)
	b = strconv.AppendUint(b, e.CreateIndex, 10)
	b = append(b, `,"ModifyIndex":`...)
	b = strconv.AppendUint(b, e.ModifyIndex, 10)
	return append(b, "}]"...)
}

func appendString(b []byte, text string) []byte {
	if strings.ContainsFunc(text, mayNeedEscape) {
		quoted, _ := json.Marshal(text) // it never fails on a string
		return append(b, quoted...)
	}
	b = append(b, '"')
	b = append(b, text...)
	return append(b, '"')
}

func mayNeedEscape(c rune) bool {
	return c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&'
}
