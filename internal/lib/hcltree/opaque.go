package hcltree

import (
	"encoding/json"
	"strconv"
)

// opaque merges a block into the JSON object in to, which stays nil while it has no members.
func (d Decoder) opaque(path string, v *Value, to *json.RawMessage) error {
	members, err := v.Members()
	if err != nil {
		return Errorf(v.Line, "%s: expected a block, found %s", path, v.Kind)
	}
	if len(members) == 0 {
		return nil
	}
	object := map[string]json.RawMessage{}
	if *to != nil {
		if err := json.Unmarshal(*to, &object); err != nil {
			return Errorf(v.Line, "%s: %v", path, err)
		}
	}
	for _, member := range members {
		object[member.Name], err = json.Marshal(member.Value.plain())
		if err != nil {
			return Errorf(member.Line, "%s.%s: expected a decimal number", path, member.Name)
		}
	}
	*to, err = json.Marshal(object)
	return err
}

// plain returns v in the types that encoding/json writes.
func (v *Value) plain() any {
	switch v.Kind {
	case Bool:
		on, _ := strconv.ParseBool(v.Text)
		return on
	case Number:
		return json.Number(v.Text)
	case String:
		return v.Text
	case List:
		items := []any{}
		for _, item := range v.Items {
			items = append(items, item.plain())
		}
		return items
	case Object:
		object := map[string]any{}
		for _, field := range v.Fields {
			object[field.Name] = field.Value.plain()
		}
		return object
	}
	return nil
}
