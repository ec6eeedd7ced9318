package hcltree

// CheckRepeats refuses a key that is set twice, since a person might read one value while Muster uses the other.
func CheckRepeats(tree *Value) error { return checkRepeats(tree, Fold) }

func checkRepeats(v *Value, fold func(string) string) error {
	for _, item := range v.Items {
		if members, err := item.Members(); item.Kind == List && err == nil { // its blocks are read as one
			item = &Value{Kind: Object, Fields: members}
		}
		if err := checkRepeats(item, fold); err != nil {
			return err
		}
	}
	seen := map[string]int{}
	for _, member := range v.Fields {
		key := fold(member.Name)
		inner := fold
		if member.Value.Kind != Object && member.Value.Kind != List {
			if line, repeated := seen[key]; repeated {
				return Errorf(member.Line, "%.100q is set already, on line %d", member.Name, line)
			}
			seen[key] = member.Line
		}
		if key == "meta" || key == "legacymeta" || key == "config" { // their keys are the user's own
			inner = func(name string) string { return name }
		}
		if err := checkRepeats(member.Value, inner); err != nil {
			return err
		}
	}
	return nil
}
