package command

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
)

func (c *Command) usage(path string) string {
	if c.Sub != nil {
		return path + " <command> [options] [args]"
	}
	return strings.TrimSpace(path + " [options] " + c.Args)
}

// examples returns the command's Examples. A group that has none shows the first of its first sub-command.
func (c *Command) examples() []string {
	if c.Examples != nil || c.Sub == nil {
		return c.Examples
	}
	first := c.Sub[0]
	if examples := first.examples(); examples != nil {
		return []string{first.Name + " " + examples[0]}
	}
	return nil
}

func (c *Command) printHelp(w io.Writer, path string) {
	fmt.Fprintf(w, "Usage: %s\n", c.usage(path))
	if c.Summary != "" {
		fmt.Fprintf(w, "\n  %s.\n", c.Summary)
	}
	if c.Help != "" {
		fmt.Fprintf(w, "\n  %s\n", strings.ReplaceAll(c.Help, "\n", "\n  "))
	}
	if examples := c.examples(); examples != nil {
		fmt.Fprint(w, "\nExamples:\n")
		for _, example := range examples {
			fmt.Fprintln(w, "  $", strings.TrimSpace(path+" "+example))
		}
	}
	if c.Sub != nil {
		fmt.Fprint(w, "\nCommands:\n")
		for _, sub := range slices.SortedFunc(slices.Values(c.Sub), func(a, b *Command) int { return strings.Compare(a.Name, b.Name) }) {
			fmt.Fprintf(w, "  %-17s %s\n", sub.Name, sub.Summary)
		}
		return
	}
	own := newFlags()
	common := newFlags()
	c.Setup(own)
	c.Reach.declare(common)
	own.print(w, "Options")
	common.print(w, "Connection options")
}

func (f *Flags) print(w io.Writer, title string) {
	heading := "\n" + title + ":\n"
	f.VisitAll(func(option *flag.Flag) {
		value, usage := flag.UnquoteUsage(option)
		if value != "" {
			value = "=<" + value + ">"
		}
		if !slices.Contains([]string{"", "0", "0s", "false"}, option.DefValue) {
			usage += " (default " + option.DefValue + ")"
		}
		fmt.Fprintf(w, "%s  -%s%s\n      %s\n", heading, option.Name, value, usage)
		heading = ""
	})
}
