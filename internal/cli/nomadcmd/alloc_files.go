package nomadcmd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

// An allocFlags holds the flags that say whether the first argument is an allocation or a job.
type allocFlags struct {
	job   *bool
	group *string
}

func declareAllocFlags(f *command.Flags) allocFlags {
	return allocFlags{
		job:   f.Bool("job", false, "ALLOCATION is a job: use one of its allocations, at random"),
		group: f.String("group", "", "With -job, use an allocation of this `group`"),
	}
}

func (p allocFlags) alloc(c *call) (*api.Allocation, error) {
	if *p.job {
		return c.allocOfJob(c.Arg(0), *p.group)
	}
	if *p.group != "" {
		return nil, errors.New("-group needs -job")
	}
	return c.alloc(c.Arg(0))
}

// taskOf returns the named task, or the allocation's only one.
func taskOf(a *api.Allocation, name string) (string, error) {
	names := each(value(a.GetTaskGroup()).Tasks, func(t *api.Task) string { return t.Name })
	if name == "" && len(names) != 1 {
		return "", fmt.Errorf("name one of the allocation's tasks with -task: %q", names)
	}
	if name == "" {
		return names[0], nil
	}
	return name, nil
}

// maxTail is how far from its end a file is searched for its last lines, at bytesPerLine for each.
const maxTail, bytesPerLine = 64 << 20, 4 << 10

// A tailFlags holds the flags that say which part of a file to print.
type tailFlags struct {
	flags        *command.Flags
	follow, tail *bool
	lines, bytes *uint
}

func declareTailFlags(f *command.Flags) tailFlags {
	return tailFlags{
		flags:  f,
		follow: f.Bool("f", false, "Keep printing what is added"),
		tail:   f.Bool("tail", false, "Print only the end"),
		lines:  f.Uint("n", 10, "With -tail, print this `number` of lines"),
		bytes:  f.Uint("c", 0, "With -tail, print this `number` of bytes"),
	}
}

func (s tailFlags) check() error {
	return cmp.Or(needs(s.flags, *s.tail, "-tail", "n", "c"), exclusive(s.flags, "n", "c"))
}

// A reader copies a file from an offset, which counts from its "start" or "end".
type reader func(out io.Writer, origin string, offset int64, follow bool) error

func (s tailFlags) copy(out io.Writer, read reader) error {
	switch {
	case !*s.tail:
		return read(out, api.OriginStart, 0, *s.follow)
	case s.flags.Given("c"):
		return read(out, api.OriginEnd, int64(*s.bytes), *s.follow)
	}
	var end bytes.Buffer
	searched := min(min(*s.lines, maxTail)*bytesPerLine, maxTail) // The inner min prevents an overflow.
	if err := read(&end, api.OriginEnd, int64(searched), false); err != nil {
		return err
	}
	last := lastLines(end.Bytes(), *s.lines)
	if *s.follow { // asking again for as many bytes leaves no gap between the end and what follows it
		return read(out, api.OriginEnd, int64(len(last)), true)
	}
	_, err := out.Write(last)
	return err
}

func lastLines(text []byte, n uint) []byte {
	start := len(text)
	for ; n > 0 && start > 0; n-- {
		start = bytes.LastIndexByte(text[:start-1], '\n') + 1
	}
	return text[start:]
}

// frames copies the data of a stream of frames. Like every request, it goes
// through the agent, since the node may be out of the user's reach.
func (c *call) frames(ctx context.Context, out io.Writer, path string, params map[string]string) error {
	body, err := c.api.Raw().Response(path, (&api.QueryOptions{Params: params}).WithContext(ctx))
	if err != nil {
		return err
	}
	defer body.Close()
	decoder := json.NewDecoder(body)
	for {
		var frame api.StreamFrame
		err := decoder.Decode(&frame)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the stream: %w", err)
		}
		if _, err := out.Write(frame.Data); err != nil {
			return err
		}
	}
}

var allocLogs = &command.Command{
	Name:     "logs",
	Args:     "ALLOCATION [TASK]",
	Summary:  "Print a task's output",
	Help:     "With -f and neither -stdout nor -stderr, both are followed.",
	Examples: []string{"-f -tail -job shop"},
	Reach:    command.Scheduler,
	Setup: withFlags(noShared, func(f *command.Flags) action {
		which := declareAllocFlags(f)
		part := declareTailFlags(f)
		task := declareTask(f)
		stdout := f.Bool("stdout", false, "Print standard output, which is the default")
		stderr := f.Bool("stderr", false, "Print standard error")
		return func(c *call) error {
			if err := cmp.Or(part.check(), exclusive(f, "stdout", "stderr")); err != nil {
				return err
			}
			a, err := which.alloc(c)
			if err != nil {
				return err
			}
			name, err := c.namedTask(*task)
			if err == nil {
				name, err = taskOf(a, name)
			}
			if err != nil {
				return err
			}
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			log := func(kind string) reader {
				return func(out io.Writer, origin string, offset int64, follow bool) error {
					return c.frames(ctx, out, "/v1/client/fs/logs/"+a.ID, map[string]string{
						"task": name, "type": kind, "origin": origin, "offset": fmt.Sprint(offset), "follow": strconv.FormatBool(follow),
					})
				}
			}
			if *stderr {
				return part.copy(c.Stdout, log("stderr"))
			}
			if *stdout || !*part.follow {
				return part.copy(c.Stdout, log("stdout"))
			}
			ended := make(chan error, 2)
			go func() { ended <- part.copy(c.Stdout, log("stdout")) }()
			go func() { ended <- part.copy(c.Stderr, log("stderr")) }()
			first := <-ended
			if first != nil {
				cancel()
			}
			second := <-ended
			return cmp.Or(first, second)
		}
	}),
}

var allocFS = &command.Command{
	Name:     "fs",
	Args:     "ALLOCATION [PATH]",
	Summary:  "List a directory of an allocation, or print a file",
	Examples: []string{"8ba8 alloc/logs"},
	Reach:    command.Scheduler,
	Setup: withFlags(noShared, func(f *command.Flags) action {
		which := declareAllocFlags(f)
		part := declareTailFlags(f)
		stat := f.Bool("stat", false, "Describe PATH instead of printing it")
		exact := f.Bool("H", false, "Print sizes in bytes")
		files := view[*api.AllocFileInfo]{
			empty:  "No files",
			header: "Mode|Size|Modified Time|Name",
			row: func(file *api.AllocFileInfo) row {
				r := row{file.FileMode, humanize.IBytes(uint64(file.Size)), file.ModTime, file.Name}
				if *exact {
					r[1] = file.Size
				}
				if file.IsDir {
					r[3] = file.Name + "/"
				}
				return r
			},
		}
		return func(c *call) error {
			if err := part.check(); err != nil {
				return err
			}
			a, err := which.alloc(c)
			if err != nil {
				return err
			}
			path := cmp.Or(c.Arg(1), "/")
			file, _, err := c.api.AllocFS().Stat(a, path, nil)
			switch {
			case err != nil:
				return err
			case (*stat || file.IsDir) && (*part.follow || *part.tail):
				return errors.New("-f and -tail are for printing a file")
			case *stat:
				files.print(c, []*api.AllocFileInfo{file})
				return nil
			case file.IsDir:
				return files.list(c, func(q *api.QueryOptions) ([]*api.AllocFileInfo, *api.QueryMeta, error) {
					return c.api.AllocFS().List(a, path, q)
				})
			}
			return part.copy(c.Stdout, func(out io.Writer, origin string, offset int64, follow bool) error {
				return c.frames(context.Background(), out, "/v1/client/fs/stream/"+a.ID, map[string]string{
					"path": path, "origin": origin, "offset": fmt.Sprint(offset), "follow": strconv.FormatBool(follow),
				})
			})
		}
	}),
}
