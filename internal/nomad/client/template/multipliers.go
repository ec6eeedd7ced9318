package template

import (
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/hashicorp/consul-template/dependency"
)

// multipliers are the functions whose results may be far larger than their arguments.
// Each has an estimate of the bytes that a call would build.
var multipliers = map[string]func(arguments) float64{
	"sprig_repeat": func(a arguments) float64 { return a.number(0) * a.length(1) },
	"indent":       indented, "sprig_indent": indented, "sprig_nindent": indented,
	"explode": exploded, "explodeMap": exploded,
	"join": joined, "sprig_join": joined,
	"printf": formatted, "spew_sprintf": formatted,
	"replaceAll": replaced, "sprig_replace": replaced,
	"sprig_wrapWith":  func(a arguments) float64 { return a.length(1) * 2 * a.length(2) / max(a.number(0), 1) },
	"sprig_until":     func(a arguments) float64 { return counted(0, a.number(0), 1) },
	"sprig_untilStep": func(a arguments) float64 { return counted(a.number(0), a.number(1), a.number(2)) },
	"sprig_seq": func(a arguments) float64 {
		if len(a) == 3 {
			return counted(a.number(0), a.number(2), a.number(1))
		}
		return counted(a.number(0), a.number(1), 1)
	},
	"regexReplaceAll":       func(a arguments) float64 { return rewritten(a.text(0), a.text(2), a.text(1)) },
	"sprig_regexReplaceAll": sprigRewritten, "sprig_regexReplaceAllLiteral": sprigRewritten,
	"sprig_mustRegexReplaceAll": sprigRewritten, "sprig_mustRegexReplaceAllLiteral": sprigRewritten,
	"sockaddr": func(a arguments) float64 {
		for i := range a {
			if beyondAddresses.MatchString(a.text(i)) {
				return math.Inf(1)
			}
		}
		return 0
	},
}

var (
	// verb matches what follows a % in a format, up to the verb itself.
	verb   = regexp.MustCompile(`%[-+# .*\d\[\]]*`)
	digits = regexp.MustCompile(`\d+`)
	// sockaddr runs its arguments as a template of its own, which has no budget. So they may not loop or build strings.
	beyondAddresses = regexp.MustCompile(`}}|\b(print|printf|println|html|js|urlquery)\b`)
)

// arguments are those of a call. One that is missing or of another type counts as zero, and is left for the function to refuse.
type arguments []reflect.Value

func (a arguments) number(i int) float64 {
	if i < len(a) && a[i].CanInt() {
		return float64(a[i].Int())
	} else if i < len(a) && a[i].CanUint() {
		return float64(a[i].Uint())
	}
	return 0
}

func (a arguments) text(i int) string {
	if i < len(a) && a[i].Kind() == reflect.String {
		return a[i].String()
	}
	return ""
}

func (a arguments) length(i int) float64 {
	if i < len(a) && (a[i].Kind() == reflect.String || a[i].Kind() == reflect.Slice) {
		return float64(a[i].Len())
	}
	return 0
}

func indented(a arguments) float64 {
	return a.number(0) * float64(strings.Count(a.text(1), "\n")+1)
}

// exploded counts the rest of a key, which the library copies at each of its slashes.
func exploded(a arguments) (total float64) {
	count := func(key string) { total += float64(strings.Count(key, "/")) * float64(len(key)) / 2 }
	if len(a) == 0 || !a[0].IsValid() {
		return 0
	}
	switch keys := a[0].Interface().(type) {
	case map[string]any:
		for key := range keys {
			count(key)
		}
	case []*dependency.KeyPair:
		for _, pair := range keys {
			count(pair.Key)
		}
	}
	return total
}

func joined(a arguments) float64 { return a.length(0) * a.length(1) }

func replaced(a arguments) float64 {
	return float64(strings.Count(a.text(2), a.text(0))) * a.length(1)
}

func counted(start, stop, step float64) float64 {
	if math.Abs(stop)+math.Abs(step) > 1<<52 { // the count would be inexact, and sprig's loop may overflow and never end
		return math.Inf(1)
	}
	return wordSize * math.Abs(stop-start) / max(math.Abs(step), 1)
}

func sprigRewritten(a arguments) float64 { return rewritten(a.text(0), a.text(1), a.text(2)) }

// rewritten takes each $ in the replacement to stand for the whole match.
func rewritten(pattern, source, replacement string) (total float64) {
	if compiled, err := regexp.Compile(pattern); err == nil {
		groups := float64(strings.Count(replacement, "$"))
		compiled.ReplaceAllStringFunc(source, func(match string) string {
			total += float64(len(replacement)) + groups*float64(len(match))
			return ""
		})
	}
	return total
}

// formatted counts padding, which goes on every part of a value, and the arguments that an index repeats.
func formatted(a arguments) (total float64) {
	largest := 0.0
	parts := 1.0
	widest := 0.0
	for i := 1; i < len(a); i++ {
		bytes := float64(size(a[i], 0, maxValue))
		largest = max(largest, bytes)
		widest = max(widest, min(math.Abs(a.number(i)), 1e6)) // fmt ignores a larger *
		if a[i].Kind() != reflect.String {
			parts = max(parts, bytes/wordSize, a.length(i))
		}
	}
	verb.ReplaceAllStringFunc(a.text(0), func(flags string) string {
		for _, number := range digits.FindAllString(flags, -1) {
			width, _ := strconv.ParseFloat(number, 64) // infinite if it is too long
			total += width * parts
		}
		total += float64(strings.Count(flags, "*")) * widest * parts
		if strings.Contains(flags, "[") {
			total += largest
		}
		return ""
	})
	return total
}
