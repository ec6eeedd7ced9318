package nomadcmd

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/Masterminds/sprig/v3"
	"github.com/dustin/go-humanize"
	"github.com/hashicorp/nomad/api"
)

// A row is the cells of one line of a table, or labels and values in turn.
type row []any

const none = "<none>"

// cell formats a value as Nomad's tables do. No cell is empty, so that scripts can split on spaces.
func cell(v any) string {
	switch v := v.(type) {
	case time.Time:
		if v.Unix() <= 0 {
			return "N/A"
		}
		return v.Local().Format(time.RFC3339)
	case []string:
		return cmp.Or(strings.Join(v, ","), none)
	}
	return cmp.Or(fmt.Sprint(v), none)
}

func nanos(t int64) time.Time { return time.Unix(0, t) }

func mebibytes[N int | int64](n N) string { return humanize.IBytes(uint64(max(n, 0)) << 20) }

// id shortens a UUID, unless the call is verbose.
func (c *call) id(uuid string) string {
	if c.verbose {
		return uuid
	}
	return uuid[:min(len(uuid), 8)]
}

// age says how long ago a time in nanoseconds was or, if the call is verbose, when.
func (c *call) age(t int64) string {
	if c.verbose {
		return cell(nanos(t))
	}
	return time.Since(nanos(t)).Round(time.Second).String() + " ago"
}

func sorted[V any](m map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}

func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func (c *call) heading(title string) { c.Printf("\n%s\n", title) }

// table prints rows under a header, whose titles are parted by "|".
func (c *call) table(header string, rows []row) {
	lines := each(rows, func(r row) []string { return each(r, cell) })
	c.Table(2, slices.Insert(lines, 0, strings.Split(header, "|")))
}

// fields prints labels and values, one pair to a line.
func (c *call) fields(pairs ...any) {
	var lines [][]string
	for pair := range slices.Chunk(pairs, 2) {
		lines = append(lines, []string{cell(pair[0]), "= " + cell(pair[1])})
	}
	c.Table(1, lines)
}

// section prints a map under a heading, unless it is empty.
func (c *call) section(title string, m map[string]string) {
	var pairs row
	for key, v := range sorted(m) {
		pairs = append(pairs, key, v)
	}
	if pairs != nil {
		c.heading(title)
		c.fields(pairs...)
	}
}

// formatted reports whether -json or -t replaces the usual output.
func (c *call) formatted() bool { return c.json || c.template != "" }

// format prints data through -t, or else as JSON.
func (c *call) format(data any) error {
	if c.template == "" {
		return c.JSON(data)
	}
	parsed, err := template.New("-t").Funcs(sprig.TxtFuncMap()).Parse(c.template)
	if err != nil {
		return err
	}
	var text strings.Builder
	if err := parsed.Execute(&text, data); err != nil {
		return err
	}
	c.Text(text.String())
	return nil
}

// A view says how rows of one kind are listed. One without a header prints the rows alone.
type view[T any] struct {
	empty  string // printed if there are no rows
	header string // the columns' titles, parted by "|"
	row    func(T) row
}

func (v view[T]) print(c *call, items []T) {
	switch {
	case v.header == "":
		c.Table(2, each(items, func(item T) []string { return each(v.row(item), cell) }))
	case len(items) == 0:
		c.Printf("%s\n", v.empty)
	default:
		c.table(v.header, each(items, v.row))
	}
}

// with adds a column at a position, if wanted.
func (v view[T]) with(wanted bool, at int, title string, get func(T) any) view[T] {
	if !wanted {
		return v
	}
	header := strings.Join(slices.Insert(strings.Split(v.header, "|"), at, title), "|")
	return view[T]{empty: v.empty, header: header, row: func(item T) row { return slices.Insert(v.row(item), at, get(item)) }}
}

// list fetches the page that the flags ask for, and prints it in the form that they ask for.
func (v view[T]) list(c *call, fetch func(*api.QueryOptions) ([]T, *api.QueryMeta, error)) error {
	items, meta, err := fetch(&c.page)
	if err != nil {
		return err
	}
	if c.formatted() {
		err = c.format(append([]T{}, items...))
	} else {
		v.print(c, items)
	}
	if meta != nil && meta.NextToken != "" {
		c.Warnf("There are more results. For the next page, add -page-token %q", meta.NextToken)
	}
	return err
}

// show prints one object, unless fetching it failed, in the form that the flags ask for.
func show[T any](c *call, item T, err error, usual func(*call, T)) error {
	switch {
	case err != nil:
		return err
	case c.formatted():
		return c.format(item)
	}
	usual(c, item)
	return nil
}

// warn prints the warnings that came in a reply's body.
func (c *call) warn(warnings string) {
	for line := range strings.Lines(warnings) {
		line = strings.TrimSpace(line)
		if line != "" {
			c.Warnf("Warning: %s", line)
		}
	}
}
