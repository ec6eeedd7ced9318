package store

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

type trick string

// A dog has one of each kind of feature, at some depth.
type dog struct {
	Name    string
	Tricks  []trick
	Collar  *collar
	Puppies map[string]*dog
	Born    time.Time
}

type collar struct {
	Text  string
	Chips []string `cbor:",omitempty" level:"2"`
}

type kennel struct{ Name string }

var (
	dogs     = NewTable("dogs", func(d *dog) string { return d.Name })
	kennels  = NewTable("kennels", func(k *kennel) string { return k.Name }).Since(Level2)
	adoptDog = NewCommand("dog.put", func(tx *Tx, d dog) (struct{}, error) {
		dogs.Put(tx, &d)
		return struct{}{}, nil
	})
	buildKennel = NewCommand("kennel.put", func(tx *Tx, k kennel) (struct{}, error) {
		kennels.Put(tx, &k)
		return struct{}{}, nil
	}).Since(Level2)
	copyDog = NewCommand("dog.copy", func(_ *Tx, row []byte) (*dog, error) { return dogs.DecodeRow(row) })
)

func init() {
	Enum[trick](Level1, "sit")
	Enum[trick](Level2, "fetch")
	NewFeature(Level2, "a loud collar", func(c collar) bool { return strings.HasSuffix(c.Text, "!") })
	ReadBy[collar](Clients)

	// Each hook adds its letter to the owner of the pet with the dog's name.
	sign := func(letter string) func(*Tx, *dog, *dog) {
		return func(tx *Tx, _, after *dog) {
			signed := pet{after.Name, letter}
			if p := pets.Get(tx.Snapshot, after.Name); p != nil {
				signed.Owner = p.Owner + letter
			}
			pets.Put(tx, &signed)
		}
	}
	dogs.OnChange("30-c", sign("c"))
	dogs.OnChangeSince(Level2, "20-b", sign("b"))
	dogs.OnChange("10-a", sign("a"))
}

func TestFeaturesAreFoundAtAnyDepth(t *testing.T) {
	deep := func(d dog) dog {
		return dog{Puppies: map[string]*dog{"a": nil, "b": {Puppies: map[string]*dog{"c": &d, "d": &d}}}}
	}
	for name, c := range map[string]struct {
		value any
		want  []Feature
	}{
		"none":           {dog{Tricks: []trick{"sit"}, Collar: &collar{Text: "Rex", Chips: []string{}}}, nil},
		"nothing at all": {nil, nil},
		"a value":        {deep(dog{Tricks: []trick{"sit", "fetch"}}), []Feature{{`the value "fetch"`, Level2, 0}}},
		"a field":        {deep(dog{Collar: &collar{Chips: []string{"1"}}}), []Feature{{"the field Chips", Level2, Clients}}},
		"a test":         {[]*collar{{Text: "Rex!"}}, []Feature{{"a loud collar", Level2, Clients}}},
		"a table's row":  {&kennel{}, []Feature{{"the table kennels", Level2, 0}}},
	} {
		if got := FeaturesOf(c.value); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	if call := must(buildKennel.call(kennel{})); !slices.Contains(call.Features, Feature{"the operation kennel.put", Level2, 0}) {
		t.Errorf("a new command has the features %v", call.Features)
	}
}

func TestHooksRunInOrderOfNameAndFromTheirLevel(t *testing.T) {
	log := direct{New()}
	must(adoptDog.Run(t.Context(), log, dog{Name: "early"}))
	if err := RaiseLevel(t.Context(), log, Level2); err != nil {
		t.Fatal(err)
	}
	must(adoptDog.Run(t.Context(), log, dog{Name: "late"}))
	if early, late := pets.Get(log.Snapshot(), "early").Owner, pets.Get(log.Snapshot(), "late").Owner; early != "ac" || late != "abc" {
		t.Errorf("the hooks ran as %q and then %q", early, late)
	}
}

func TestTheLevelIsTheFormatAndNeverGoesBack(t *testing.T) {
	log := direct{New()}
	reread := func() *Snapshot {
		var saved bytes.Buffer
		if err := log.Snapshot().Encode(&saved); err != nil {
			t.Fatal(err)
		}
		return must(Decode(&saved))
	}
	old := reread()
	if _, err := buildKennel.Run(t.Context(), log, kennel{}); err == nil {
		t.Error("a table took a row below its level")
	}
	if err := errors.Join(RaiseLevel(t.Context(), log, Level2), RaiseLevel(t.Context(), log, Level1)); err != nil {
		t.Fatal(err)
	}
	var entry Entry
	if err := decoding.Unmarshal(must(log.Snapshot().EncodeEntry(time.Now(), 1, nil)), &entry); err != nil {
		t.Fatal(err)
	}
	if old.Level != Level1 || reread().Level != Level2 || entry.Format != Level2 {
		t.Errorf("snapshots of levels %d and %d, and an entry of format %d", old.Level, reread().Level, entry.Format)
	}
	if old.Advance(log.Snapshot()); old.Level != Level2 {
		t.Errorf("a restore took the level back to %d", old.Level)
	}
}

type object = map[string]any

// A reshaped is an entry or a snapshot's header with a further field.
type reshaped struct {
	Magic  string `cbor:",omitempty"`
	Format Level
	Shape  string
}

func callOf(command string, argument any) Call {
	return Call{Command: command, Argument: must(encoding.Marshal(argument))}
}

func TestAnEntryThatCannotBeAppliedWholeChangesNothing(t *testing.T) {
	good := callOf("dog.put", dog{Name: "good"})
	after := func(call Call) Entry { return Entry{Format: Level1, Calls: []Call{good, call}} }
	for want, entry := range map[string]any{
		"format version 99":          reshaped{Format: 99},
		"unknown field":              reshaped{Format: 1},
		`unknown command "later"`:    after(callOf("later", 1)),
		"unknown field Namespace":    after(callOf("dog.put", object{"Name": "a", "Namespace": "b"})),
		"unknown field Collar.Color": after(callOf("dog.put", object{"Collar": object{"Color": "red"}})),
		`unknown store.trick "beg"`:  after(callOf("dog.put", dog{Puppies: map[string]*dog{"a": {Tricks: []trick{"beg"}}}})),
		"store.dog.Name":             after(callOf("dog.put", object{"Name": 1})),
		"unknown field Breed":        after(callOf("dog.copy", must(encoding.Marshal(object{"Breed": "pug"})))),
		`unknown store.Level "99"`:   after(callOf("level.raise", 99)),
		"at index 7, and this one":   Entry{Format: Level1, Index: 7, Term: 3, Calls: []Call{good}},
		"at feature level 2":         Entry{Format: Level2, Calls: []Call{good}},
	} {
		s := New()
		if _, err := s.Apply(must(encoding.Marshal(entry)), 3); err == nil || !strings.Contains(err.Error(), want) || s.Snapshot().Index != 1 {
			t.Errorf("Apply = %v at index %d, want %s", err, s.Snapshot().Index, want)
		}
	}
}

func TestNoRequestCanHaltTheServers(t *testing.T) {
	log := direct{New()}
	for name, d := range map[string]dog{"a time": {Born: time.Unix(1<<40, 0)}, "a value": {Tricks: []trick{"beg"}}} {
		if _, err := adoptDog.Run(t.Context(), log, d); !errors.Is(err, ErrUnstorable) {
			t.Errorf("%s that cannot be read back gave %v", name, err)
		}
	}
	if row := must(copyDog.Run(t.Context(), log, must(dogs.EncodeRow(&dog{Name: "a"})))); row.Name != "a" {
		t.Errorf("a row came back as %+v", row)
	}

	// The index of an entry that was packed in an earlier term may be out of date.
	must(log.Apply(must(encoding.Marshal(Entry{Format: Level1, Index: 1, Term: 1, Calls: []Call{callOf("dog.put", dog{})}})), 2))
}

func TestASnapshotThatCannotBeReadWholeIsRefused(t *testing.T) {
	with := func(table string, rows ...any) []any {
		return append([]any{header{Magic: magic, Format: Level1, Index: 1, Floor: 1, Tables: []TableSize{{table, 1}}}}, rows...)
	}
	for want, items := range map[string][]any{
		"not in Muster's format":     {header{}},
		"format version 99":          {reshaped{Magic: magic, Format: 99}},
		"unknown field at map":       {reshaped{Magic: magic, Format: 1}},
		`unknown table "later"`:      with("later"),
		"row 1: EOF":                 with("dogs"),
		"row 1: unknown field Breed": with("dogs", object{"Breed": "pug"}),
		`unknown store.trick "beg"`:  with("dogs", dog{Tricks: []trick{"beg"}}),
	} {
		var saved []byte
		for _, item := range items {
			saved = append(saved, must(encoding.Marshal(item))...)
		}
		if _, err := Decode(bytes.NewReader(saved)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Decode = %v, want %s", err, want)
		}
	}
}

func FuzzApply(f *testing.F) {
	f.Add(must(emptySnapshot().EncodeEntry(time.Unix(0, 0), 1, []Call{callOf("dog.put", dog{Name: "a", Collar: &collar{}}), callOf("level.raise", 2)})))
	f.Add(must(encoding.Marshal(Entry{Format: Level1, Calls: []Call{callOf("dog.put", object{"Tricks": []any{object{"a": 1}}, "b": 2})}})))
	f.Fuzz(func(t *testing.T, entry []byte) {
		s := New()
		if _, err := s.Apply(entry, 1); err != nil && s.Snapshot().Index != 1 {
			t.Errorf("%v, and yet the state changed", err)
		}
	})
}
