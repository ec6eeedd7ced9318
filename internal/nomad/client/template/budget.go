package template

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	text "text/template"

	"muster/internal/nomad/client/allocdir"
)

// The limits on one execution.
const (
	maxWork   = 256 << 20 // bytes of the template's text that it passes through
	maxValue  = 64 << 20  // bytes of a list or map with all that it holds, of the arguments of one call, and of all that actions print
	maxParsed = 4 << 20   // bytes of a string that is split or parsed, which takes many times as many
	maxBuilt  = 512 << 20 // bytes of all results together, even those no longer in use
	maxDepth  = 200       // of a value
	maxFrames = 10_000    // of the stack, of which a nested template takes at least 4
	wordSize  = 16        // what each part of a value counts for, besides its text
)

var (
	errLimit    = errors.New("the template passes a limit")
	errTooLong  = fmt.Errorf("%w: its loops pass through more than %d MiB of its text", errLimit, maxWork>>20)
	errTooLarge = fmt.Errorf("%w: a string may have %d MiB, or %d MiB to be split or parsed, and a list or map %d MiB in %d levels",
		errLimit, allocdir.MaxFile>>20, maxParsed>>20, maxValue>>20, maxDepth)
	errTooMuch = fmt.Errorf("%w: its functions build more than %d MiB in all", errLimit, maxBuilt>>20)
	errOutput  = fmt.Errorf("%w: it prints more than %d MiB", errLimit, maxValue>>20)
	errTooDeep = fmt.Errorf("%w: its templates call each other too deeply", errLimit)

	parses = regexp.MustCompile(`(?i)split|parse(JSON|YAML)|fromJson|findAll`)
)

// A budget is what one execution has used. Its functions are those that metered adds calls of. Each returns its last argument.
type budget struct {
	ctx                         context.Context
	work, passes, built, output int
	arguments                   []reflect.Value // of the calls that are being prepared
	exceeded                    error
}

func (b *budget) functions() text.FuncMap {
	return text.FuncMap{
		passName: b.pass, callName: b.call, takenName: b.taken, rangedName: b.ranged, printedName: b.printed,
		argumentName: func(v reflect.Value) reflect.Value {
			b.arguments = append(b.arguments, v)
			return v
		},
		builtName: func(v reflect.Value) (reflect.Value, error) { return v, b.spend(size(v, 0, maxValue)) },
	}
}

func (b *budget) exceed(limit error) error {
	b.exceeded = limit
	return limit
}

func (b *budget) pass(cost uint32) (string, error) {
	const stackCheckEvery = 64 // passes between checks of the stack's depth, which take time
	b.passes++
	b.work += int(cost)
	if b.work > maxWork {
		return "", b.exceed(errTooLong)
	} else if b.passes%stackCheckEvery == 0 && runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		return "", b.exceed(errTooDeep)
	}
	return "", b.ctx.Err()
}

func (b *budget) spend(bytes int) error {
	b.built += bytes
	if bytes > maxValue {
		return b.exceed(errTooLarge)
	} else if b.built > maxBuilt {
		return b.exceed(errTooMuch)
	}
	return b.ctx.Err()
}

// taken counts the result of a method, or of a function that selects. What a list holds has been counted already.
func (b *budget) taken(v reflect.Value) (reflect.Value, error) {
	switch v.Kind() {
	case reflect.String:
		return v, b.spend(size(v, 0, maxValue))
	case reflect.Slice:
		return v, b.spend(v.Len() * int(v.Type().Elem().Size()))
	}
	return v, nil
}

// printed counts what an action is about to print, into the result or that of an executeTemplate.
func (b *budget) printed(v reflect.Value) (reflect.Value, error) {
	b.output += size(v, 0, maxValue)
	if b.output > maxValue {
		return v, b.exceed(errOutput)
	}
	return v, nil
}

// ranged measures a struct, which a range refuses with an error that prints it.
func (b *budget) ranged(v reflect.Value) (reflect.Value, error) {
	if reflect.Indirect(v).Kind() == reflect.Struct {
		return v, b.spend(size(v, 0, maxValue))
	}
	return v, nil
}

// call checks a function's count arguments before it runs. last is the one that was evaluated last.
func (b *budget) call(function string, count int, piped bool, last reflect.Value) (reflect.Value, error) {
	first := len(b.arguments) - (count - 1)
	args := append(slices.Clone(b.arguments[first:]), last)
	b.arguments = b.arguments[:first]
	if piped {
		args = append(args[1:], args[0])
	}
	total := 0
	for i, arg := range args {
		if arg.Kind() == reflect.Interface {
			args[i] = arg.Elem()
		}
		total += size(arg, 0, maxValue-total)
	}
	if total > maxValue || total > maxParsed && parses.MatchString(function) {
		return last, b.exceed(errTooLarge)
	}
	if estimate := multipliers[function]; estimate != nil && estimate(args) > maxValue {
		return last, b.exceed(errTooLarge)
	}
	return last, nil
}

// size returns about how many bytes it takes to print or copy v, or any number above room if it takes more.
// A part counts each time that it occurs, so a value that holds itself is too large.
func size(v reflect.Value, depth, room int) int {
	total := wordSize + depth // for indentation
	add := func(part reflect.Value) bool {
		total += size(part, depth+1, room-total)
		return total <= room
	}
	switch kind := v.Kind(); {
	case depth > 2*maxDepth || kind == reflect.String && v.Len() > allocdir.MaxFile: // a level is a container and an interface
		return maxValue + 1
	case kind == reflect.String || kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		total += v.Len()
	case kind == reflect.Chan:
		total += v.Cap() * int(v.Type().Elem().Size())
	case kind == reflect.Interface || kind == reflect.Pointer && v.CanInterface(): // a variable's items point back to it in private
		add(v.Elem())
	case kind == reflect.Slice:
		for i := 0; i < v.Len() && add(v.Index(i)); i++ {
		}
	case kind == reflect.Struct:
		for i := 0; i < v.NumField() && add(v.Field(i)); i++ {
		}
	case kind == reflect.Map:
		for entry := v.MapRange(); entry.Next() && add(entry.Key()) && add(entry.Value()); {
		}
	}
	return total
}
