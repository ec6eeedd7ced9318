package store

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/fxamacker/cbor/v2"
)

const magic = "muster"

func checkFormat(version Level) error {
	if version < Level1 || version > MaxLevel {
		return fmt.Errorf("format version %d is unknown to this build, which reads up to version %d: upgrade Muster", version, MaxLevel)
	}
	return nil
}

// A header starts an encoded snapshot, which is a sequence of CBOR items: the header,
// the rows of each table that it lists, in that order, and the topics' indexes.
type header struct {
	Magic        string
	Format       Level
	Index, Floor uint64
	Tables       []TableSize
	Marks        int // the number of topicIndex items
}

// A TableSize is the number of rows in one table.
type TableSize struct {
	Name string
	Rows int
}

// A topicIndex is the index at which a topic was last touched, as a snapshot stores it.
type topicIndex struct {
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

// yieldEvery is how long Encode works before it sleeps for a moment. While every processor is busy,
// Go polls the network only every 10 ms, and a write would wait that long at each of its steps.
const yieldEvery = time.Millisecond

// Encode writes the whole state.
func (s *Snapshot) Encode(w io.Writer) error {
	buffer := bufio.NewWriter(w)
	out := encoding.NewEncoder(buffer)
	h := header{Magic: magic, Format: s.Level, Index: s.Index, Floor: s.floor, Tables: s.Sizes(), Marks: s.topicIndexes.Len()}
	err := out.Encode(h)
	lastYield := time.Now()
	put := func(item any) bool {
		if time.Since(lastYield) > yieldEvery {
			time.Sleep(time.Microsecond)
			lastYield = time.Now()
		}
		if err == nil {
			err = out.Encode(item)
		}
		return err == nil
	}
	for _, size := range h.Tables {
		schema.tables[size.Name].rows(s).Scan(func(_ string, row any) bool { return put(row) })
	}
	s.topicIndexes.Scan(func(topic string, index uint64) bool { return put(topicIndex{Topic: topic, Index: index}) })
	if err != nil {
		return err
	}
	return buffer.Flush()
}

func readHeader(in *cbor.Decoder) (h header, _ error) {
	err := in.Decode(&h)
	if h.Magic != magic {
		return h, errors.New("the state is not in Muster's format")
	}
	if err := checkFormat(h.Format); err != nil { // a later format explains a failure to decode
		return h, err
	}
	if err != nil {
		return h, err
	}
	if h.Floor == 0 || h.Floor > h.Index || h.Index > math.MaxInt64 {
		return h, fmt.Errorf("the state's index %d is impossible", h.Index)
	}
	for _, size := range h.Tables {
		if schema.tables[size.Name] == nil {
			return h, fmt.Errorf("the state holds the unknown table %.64q: %w", size.Name, ErrUnreadable)
		}
	}
	return h, nil
}

// Decode reads a whole state. It depends on nothing but its input.
func Decode(r io.Reader) (*Snapshot, error) {
	in := decoding.NewDecoder(r)
	h, err := readHeader(in)
	if err != nil {
		return nil, err
	}
	s := emptySnapshot()
	s.Level = h.Format
	s.Index = h.Index
	s.floor = h.Floor
	for _, size := range h.Tables {
		table := schema.tables[size.Name]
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
		var m topicIndex
		if err := in.Decode(&m); err != nil {
			return nil, fmt.Errorf("change marks: %w", err)
		}
		s.topicIndexes.Set(m.Topic, m.Index)
	}
	if err := in.Skip(); !errors.Is(err, io.EOF) {
		return nil, errors.New("the state goes on after its end")
	}
	return s, nil
}
