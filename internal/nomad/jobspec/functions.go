package jobspec

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/hashicorp/go-cty-funcs/cidr"
	"github.com/hashicorp/go-cty-funcs/crypto"
	"github.com/hashicorp/go-cty-funcs/encoding"
	"github.com/hashicorp/go-cty-funcs/filesystem"
	"github.com/hashicorp/go-cty-funcs/uuid"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	yaml "github.com/zclconf/go-cty-yaml"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

// functions returns the functions that Nomad 1.11 offers a job file.
func (r *reader) functions(dir string) map[string]function.Function {
	all := map[string]function.Function{
		"abs": stdlib.AbsoluteFunc, "ceil": stdlib.CeilFunc, "floor": stdlib.FloorFunc, "log": stdlib.LogFunc,
		"max": stdlib.MaxFunc, "min": stdlib.MinFunc, "parseint": stdlib.ParseIntFunc, "pow": stdlib.PowFunc,
		"signum": stdlib.SignumFunc,

		"chomp": stdlib.ChompFunc, "format": stdlib.FormatFunc, "formatlist": stdlib.FormatListFunc,
		"indent": stdlib.IndentFunc, "join": stdlib.JoinFunc, "lower": stdlib.LowerFunc,
		"regex_replace": stdlib.RegexReplaceFunc, "replace": stdlib.ReplaceFunc, "split": stdlib.SplitFunc,
		"strlen": stdlib.StrlenFunc, "strrev": stdlib.ReverseFunc, "substr": stdlib.SubstrFunc, "title": stdlib.TitleFunc,
		"trim": stdlib.TrimFunc, "trimprefix": stdlib.TrimPrefixFunc, "trimspace": stdlib.TrimSpaceFunc,
		"trimsuffix": stdlib.TrimSuffixFunc, "upper": stdlib.UpperFunc,

		"chunklist": stdlib.ChunklistFunc, "coalesce": stdlib.CoalesceFunc, "coalescelist": stdlib.CoalesceListFunc,
		"compact": stdlib.CompactFunc, "concat": stdlib.ConcatFunc, "contains": stdlib.ContainsFunc,
		"distinct": stdlib.DistinctFunc, "element": stdlib.ElementFunc, "flatten": stdlib.FlattenFunc,
		"index": stdlib.IndexFunc, "keys": stdlib.KeysFunc, "length": stdlib.LengthFunc, "lookup": stdlib.LookupFunc,
		"merge": stdlib.MergeFunc, "range": stdlib.RangeFunc, "reverse": stdlib.ReverseListFunc,
		"setintersection": stdlib.SetIntersectionFunc, "setproduct": stdlib.SetProductFunc, "setunion": stdlib.SetUnionFunc,
		"slice": stdlib.SliceFunc, "sort": stdlib.SortFunc, "values": stdlib.ValuesFunc, "zipmap": stdlib.ZipmapFunc,

		"base64decode": encoding.Base64DecodeFunc, "base64encode": encoding.Base64EncodeFunc, "urlencode": encoding.URLEncodeFunc,
		"csvdecode": stdlib.CSVDecodeFunc, "jsondecode": stdlib.JSONDecodeFunc, "jsonencode": stdlib.JSONEncodeFunc,
		"yamldecode": yaml.YAMLDecodeFunc, "yamlencode": yaml.YAMLEncodeFunc,

		"bcrypt": crypto.BcryptFunc, "md5": crypto.Md5Func, "rsadecrypt": crypto.RsaDecryptFunc,
		"sha1": crypto.Sha1Func, "sha256": crypto.Sha256Func, "sha512": crypto.Sha512Func,
		"uuidv4": uuid.V4Func, "uuidv5": uuid.V5Func,

		"cidrhost": cidr.HostFunc, "cidrnetmask": cidr.NetmaskFunc, "cidrsubnet": cidr.SubnetFunc, "cidrsubnets": cidr.SubnetsFunc,
		"formatdate": stdlib.FormatDateFunc, "timeadd": stdlib.TimeAddFunc,
		"can": tryfunc.CanFunc, "try": tryfunc.TryFunc, "convert": typeexpr.ConvertFunc,
		"basename": filesystem.BasenameFunc, "dirname": filesystem.DirnameFunc,
	}
	for name, f := range map[string]function.Function{
		"file": filesystem.MakeFileFunc(dir, false), "filebase64": filesystem.MakeFileFunc(dir, true),
		"fileexists": filesystem.MakeFileExistsFunc(dir), "fileset": filesystem.MakeFileSetFunc(dir),
		"abspath": filesystem.AbsPathFunc, "pathexpand": filesystem.PathExpandFunc,
	} {
		all[name] = f
		if dir == "" {
			all[name] = guarded(f, func([]cty.Value) error { return errors.New("the file system may not be read here") })
		}
	}
	for name, cost := range functionCosts {
		all[name] = guarded(all[name], func(args []cty.Value) error {
			// The metered call, which knows the line, reports the exceeded budget when it charges for the result.
			r.budget -= cost(args)
			if r.budget < 0 {
				return errors.New("too much work")
			}
			return nil
		})
	}
	return all
}

// guarded returns f with a check that comes before it, and even before its type is worked out.
func guarded(f function.Function, check func(args []cty.Value) error) function.Function {
	return function.New(&function.Spec{
		Params: f.Params(), VarParam: f.VarParam(), Type: function.StaticReturnType(cty.DynamicPseudoType),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			if err := check(args); err != nil {
				return cty.DynamicVal, err
			}
			return f.Call(args)
		},
	})
}

// functionCosts bounds the work of each function that can do much work on small arguments. The work of
// the others is about the size of their arguments, which is charged already.
var functionCosts = map[string]func(args []cty.Value) float64{
	"format":     formatCost,
	"formatlist": formatCost,
	"indent":     func(a []cty.Value) float64 { return number(a[0]) * occurrences(a[1], "\n", 1) },
	"join":       func(a []cty.Value) float64 { return size(a[0]) * items(cty.TupleVal(a[1:]), 2) },
	"replace":    func(a []cty.Value) float64 { return occurrences(a[0], str(a[1]), 0) * size(a[2]) },
	"regex_replace": func(a []cty.Value) float64 {
		return (1 + size(a[0])) * (size(a[1]) + size(a[2]))
	},
	"split":     func(a []cty.Value) float64 { return occurrences(a[1], str(a[0]), 0) * valueWork },
	"parseint":  func(a []cty.Value) float64 { return size(a[0]) * size(a[0]) },
	"distinct":  func(a []cty.Value) float64 { return items(a[0], 1) * size(a[0]) / valueWork },
	"csvdecode": func(a []cty.Value) float64 { return size(a[0]) * valueWork },
	"jsondecode": func(a []cty.Value) float64 { // it reads the text again at each level
		depth, deepest := 0, 0
		for _, c := range []byte(quoted.ReplaceAllString(str(a[0]), "")) {
			switch c {
			case '[', '{':
				depth++
			case ']', '}':
				depth--
			}
			deepest = max(deepest, depth)
		}
		return size(a[0]) * float64(valueWork+deepest*deepest)
	},
	"yamldecode": func(a []cty.Value) float64 { // aliases multiply, at worst when spread evenly over the anchors
		anchors := float64(len(yamlAnchor.FindAllStringIndex(str(a[0]), 100)))
		aliases := float64(len(yamlAlias.FindAllStringIndex(str(a[0]), maxItems)))
		return size(a[0]) * (256 + math.Pow(1+aliases/max(anchors, 1), anchors))
	},
	"setproduct": func(a []cty.Value) float64 {
		product := float64(len(a) * valueWork * 8)
		for _, set := range a {
			product *= max(1, items(set, 1))
		}
		return product
	},
	"bcrypt": func(a []cty.Value) float64 { // a cost of 13 is the most that the budget allows
		if len(a) > 1 && number(a[1]) >= 4 { // below that, the default applies
			return 4096 * math.Exp2(number(a[1]))
		}
		return 4096 << 10
	},
	"rsadecrypt": func(a []cty.Value) float64 { return size(a[1]) * size(a[1]) },
}

var (
	quoted     = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	yamlAnchor = regexp.MustCompile(`(?:^|[\s\[{,:])&[\w-]`)
	yamlAlias  = regexp.MustCompile(`(?:^|[\s\[{,:])\*[\w-]`)
	formatVerb = regexp.MustCompile(`%[-+#0 ]*(\d*)\.?(\d*)(?:\[\d+\])?(.)`)
)

func formatCost(args []cty.Value) float64 {
	rows := 1.0
	var shared float64 // the size of the largest argument that is printed in every row
	var listed float64 // the size of the largest list
	hugeAsNumber := false
	for _, arg := range args[1:] {
		if t := arg.Type(); t.IsListType() || t.IsSetType() || t.IsTupleType() {
			rows = max(rows, items(arg, 1))
			listed = max(listed, size(arg))
		} else {
			shared = max(shared, size(arg))
		}
		for _, part := range cty.DeepValues(arg) {
			var probe reader
			probe.checkDigits(hcl.Range{}, part)
			hugeAsNumber = hugeAsNumber || probe.limitErr != nil
		}
	}
	work := rows * size(args[0])
	for _, verb := range formatVerb.FindAllStringSubmatch(str(args[0]), -1) {
		if hugeAsNumber && !strings.Contains("svq%", verb[3]) {
			return math.Inf(1)
		}
		width, _ := strconv.ParseFloat(verb[1], 64)
		precision, _ := strconv.ParseFloat(verb[2], 64)
		work += rows*(width+precision+shared+maxDigits) + listed
	}
	return work
}

func usable(v cty.Value) bool { return v.IsKnown() && !v.IsNull() }

func str(v cty.Value) string {
	if usable(v) && v.Type() == cty.String {
		return v.AsString()
	}
	return ""
}

func number(v cty.Value) (n float64) {
	if usable(v) && v.Type() == cty.Number {
		n, _ = v.AsBigFloat().Float64()
	}
	return max(0, n)
}

func occurrences(v cty.Value, part string, extra int) float64 {
	return float64(strings.Count(str(v), part) + extra)
}

// items counts the members of v at the given depth.
func items(v cty.Value, depth int) (n float64) {
	if depth == 0 {
		return 1
	}
	if usable(v) && v.CanIterateElements() {
		for _, item := range v.Elements() {
			n += items(item, depth-1)
		}
	}
	return n
}

// size is about how many bytes v takes to print.
func size(v cty.Value) float64 {
	n := float64(len(str(v)))
	if usable(v) && v.CanIterateElements() {
		for key, item := range v.Elements() {
			n += valueWork + float64(len(str(key))) + size(item)
		}
	}
	return n
}
