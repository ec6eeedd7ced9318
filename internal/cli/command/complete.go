package command

import (
	"flag"
	"io"
	"os"
	"strings"

	"github.com/posener/complete"
)

// Complete prints the words that may come next if a shell started the program
// to ask for them, and reports whether one did.
func (c *Command) Complete(out io.Writer) bool {
	if os.Getenv("COMP_LINE") == "" {
		return false
	}
	completer := complete.New(c.Name, c.completion())
	completer.Out = out
	return completer.Complete()
}

func (c *Command) completion() complete.Command {
	files := complete.PredictFiles("*")
	result := complete.Command{Sub: complete.Commands{}, Flags: complete.Flags{"-help": complete.PredictNothing}}
	for _, sub := range c.Sub {
		result.Sub[sub.Name] = sub.completion()
	}
	if c.Main != nil || strings.Contains(c.Args, "FILE") {
		result.Args = files
	}
	flags := newFlags()
	if c.Main != nil {
		flags.FlagSet = c.MainFlags()
	} else if c.Setup != nil {
		c.Setup(flags)
		c.Reach.declare(flags)
	}
	flags.VisitAll(func(option *flag.Flag) {
		// The value's name in help says what may follow the flag.
		var next complete.Predictor = complete.PredictAnything
		switch value, _ := flag.UnquoteUsage(option); {
		case value == "":
			next = complete.PredictNothing
		case value == "file", c.Main != nil:
			next = files
		case value == "directory":
			next = complete.PredictDirs("*")
		case strings.Contains(value, "|"):
			next = complete.PredictSet(strings.Split(value, "|")...)
		}
		result.Flags["-"+option.Name] = next
	})
	return result
}
