package kv

import (
	"encoding/base64"
	"encoding/json"
	"strconv"
	"strings"
)

// A single is the reply to a read of one key, the commonest request of all. It encodes as json.Marshal would.
type single [1]*Entry

// AppendJSON implements route.Appender.
func (s single) AppendJSON(b []byte) []byte {
	e := s[0]
	b = strconv.AppendUint(append(b, `[{"LockIndex":`...), e.LockIndex, 10)
	b = appendString(append(b, `,"Key":`...), e.Key)
	b = strconv.AppendUint(append(b, `,"Flags":`...), e.Flags, 10)
	if e.Value == nil {
		b = append(b, `,"Value":null`...)
	} else {
		b = append(base64.StdEncoding.AppendEncode(append(b, `,"Value":"`...), e.Value), '"')
	}
	if e.Session != "" {
		b = appendString(append(b, `,"Session":`...), e.Session)
	}
	b = strconv.AppendUint(append(b, `,"CreateIndex":`...), e.CreateIndex, 10)
	b = strconv.AppendUint(append(b, `,"ModifyIndex":`...), e.ModifyIndex, 10)
	return append(b, "}]"...)
}

func appendString(b []byte, text string) []byte {
	if strings.ContainsFunc(text, func(c rune) bool {
		return c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&'
	}) {
		quoted, _ := json.Marshal(text) // no string fails
		return append(b, quoted...)
	}
	return append(append(append(b, '"'), text...), '"')
}
