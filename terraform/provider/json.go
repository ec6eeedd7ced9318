package provider

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"muster/internal/mesh/entry"
)

// This file gives documents that say the same one spelling, which is that of Terraform's jsonencode.

// entryBody returns a config entry's document without what names it, what the servers add, and what they hide.
func entryBody(document []byte) (string, error) {
	body, err := decodeObject(document)
	if err != nil {
		return "", err
	}
	if body["Kind"] == string(entry.InlineCertificate) {
		delete(body, "PrivateKey")
	}
	for _, key := range []string{"Kind", "Name", "CreateIndex", "ModifyIndex", "Status"} {
		delete(body, key)
	}
	// The names of intentions' sources decide their precedence, and their order does not.
	sources, _ := body["Sources"].([]any)
	name := func(source any) string { return fmt.Sprint(asObject(source)["Name"]) }
	slices.SortFunc(sources, func(a, b any) int { return cmp.Compare(name(a), name(b)) })
	for _, source := range sources {
		for _, key := range []string{"Precedence", "Type", "LegacyID", "LegacyCreateTime", "LegacyUpdateTime"} {
			delete(asObject(source), key)
		}
	}
	return encodeObject(body)
}

// asObject returns nil for any other value.
func asObject(value any) map[string]any {
	object, _ := value.(map[string]any)
	return object
}

func decodeObject(document []byte) (object map[string]any, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(document, []byte("\uFEFF"))))
	decoder.UseNumber()
	err := decoder.Decode(&object)
	return object, err
}

func encodeObject(object map[string]any) (string, error) {
	dropAbsent(object)
	text, err := json.Marshal(object)
	return string(text), err
}

// dropAbsent deletes, at any depth, the keys whose value is null or an empty list.
func dropAbsent(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			dropAbsent(item)
		}
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, member any) bool {
			dropAbsent(member)
			list, isList := member.([]any)
			return member == nil || isList && len(list) == 0
		})
	}
}
