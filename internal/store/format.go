package store

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"time"
)

const magic = "muster"

func checkFormat(version Level) error {
	if version < Level1 || version > MaxLevel {
		return fmt.Errorf("format version %d is unknown to this build, which reads up to version %d: upgrade Muster", version, MaxLevel)
	}
	return nil
}

// A snapshot is a sequence of CBOR items: a header, the rows of each table that
// it lists, in that order, and the marks.
type header struct {
	Magic        string
	Format       Level
	Index, Floor uint64
	Tables       []TableSize
	Marks        int
}

// A TableSize is the number of rows in one table.
type TableSize struct {
	Name string
	Rows int
}

type mark struct {
	_     struct{} `cbor:",toarray"`
	Topic string
	Index uint64
}

// Sizes lists the tables that have rows, by name.
func (s *Snapshot) Sizes() []TableSize {
	var sizes []TableSize
	for _, name := range TableNames() {
		if n := schema.tables[name].rows(s).Len(); n > 0 {
			sizes = append(sizes, TableSize{name, n})
		}
	}
	return sizes
}

// restEvery is how long Encode works at a stretch. While every processor is busy Go looks
// at the network only each 10 ms, and a write would wait that long at each of its steps.
const restEvery = time.Millisecond

// Encode writes the whole state.
func (s *Snapshot) Encode(w io.Writer) error {
	buffer := bufio.NewWriter(w)
	out := encoding.NewEncoder(buffer)
	h := header{Magic: magic, Format: s.Level, Index: s.Index, Floor: s.floor, Tables: s.Sizes(), Marks: s.marks.Len()}
	err := out.Encode(h)
	rested := time.Now()
	put := func(item any) bool {
		if time.Since(rested) > restEvery {
			time.Sleep(time.Microsecond)
			rested = time.Now()
		}
		if err == nil {
			err = out.Encode(item)
		}
		return err == nil
	}
	for _, size := range h.Tables {
		schema.tables[size.Name].rows(s).Scan(func(_ string, row any) bool { return put(row) })
	}
	s.marks.Scan(func(topic string, index uint64) bool { return put(mark{Topic: topic, Index: index}) })
	if err != nil {
		return err
	}
	return buffer.Flush()
}

// Decode reads a whole state. It depends on nothing but its input.
func Decode(r io.Reader) (*Snapshot, error) {
	in := decoding.NewDecoder(r)
	var h header
	err := in.Decode(&h)
	if h.Magic != magic {
		return nil, errors.New("the state is not in Muster's format")
	}
	if err := cmp.Or(checkFormat(h.Format), err); err != nil {
		return nil, err
	}
	if h.Floor == 0 || h.Floor > h.Index || h.Index > math.MaxInt64 {
		return nil, fmt.Errorf("the state's index %d is impossible", h.Index)
	}
	s := emptySnapshot()
	s.Level, s.Index, s.floor = h.Format, h.Index, h.Floor
	for _, size := range h.Tables {
		table := schema.tables[size.Name]
		if table == nil {
			return nil, fmt.Errorf("the state holds the unknown table %.64q: %w", size.Name, ErrUnreadable)
		}
		for i := range size.Rows {
			if err := table.load(s, in); err != nil {
				return nil, fmt.Errorf("table %s, row %d: %w", size.Name, i+1, err)
			}
		}
		if n := table.rows(s).Len(); n != size.Rows {
			return nil, fmt.Errorf("table %s has %d distinct rows, not %d", size.Name, n, size.Rows)
		}
	}
	for range h.Marks {
		var m mark
		if err := in.Decode(&m); err != nil {
			return nil, fmt.Errorf("change marks: %w", err)
		}
		s.marks.Set(m.Topic, m.Index)
	}
	if err := in.Skip(); !errors.Is(err, io.EOF) {
		return nil, errors.New("the state goes on after its end")
	}
	return s, nil
}
