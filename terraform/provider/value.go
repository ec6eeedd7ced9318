package provider

import (
	"context"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-framework/types/basetypes"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

// Terraform tells null from empty, and has values that are not known yet. The APIs have
// neither, so the kinds work on plain structs, and this file alone knows the difference.

// unknown marks a string that is known only at apply. The mark survives concatenation.
const unknown = "\x00unknown\x00"

func isUnknown(texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, unknown) })
}

// decode returns a configuration, plan or state as a struct, or nil if it is null.
// Null values are zero, and so are unknown ones other than strings.
func decode[M any](ctx context.Context, from tfsdk.State) (*M, error) {
	if from.Raw.IsNull() {
		return nil, nil
	}
	var count int // keeps the elements of a set apart
	marked, err := tftypes.Transform(from.Raw, func(_ *tftypes.AttributePath, v tftypes.Value) (tftypes.Value, error) {
		count++
		if !v.IsKnown() && v.Type().Is(tftypes.String) {
			return tftypes.NewValue(tftypes.String, unknown+strconv.Itoa(count)), nil
		}
		return v, nil
	})
	if err != nil {
		return nil, err
	}
	object, err := from.Schema.Type().ValueFromTerraform(ctx, marked)
	if err != nil {
		return nil, err
	}
	m := new(M)
	return m, asError(object.(types.Object).As(ctx, m, basetypes.ObjectAsOptions{UnhandledNullAsEmpty: true, UnhandledUnknownAsEmpty: true}))
}

// encode returns m as a value. An attribute that says the same as in like keeps its spelling there.
func encode[M any](ctx context.Context, m *M, like tfsdk.State) (tftypes.Value, error) {
	fresh := tfsdk.State{Schema: like.Schema}
	if err := asError(fresh.Set(ctx, m)); err != nil {
		return like.Raw, err
	}
	tidy, err := tftypes.Transform(fresh.Raw, func(at *tftypes.AttributePath, v tftypes.Value) (tftypes.Value, error) {
		attribute, noAttribute := like.Schema.AttributeAtTerraformPath(ctx, at)
		switch t := v.Type(); {
		case t.Is(tftypes.String) && meaning(v) == unknown:
			return tftypes.NewValue(t, tftypes.UnknownValue), nil
		case noAttribute == nil && attribute.IsOptional() && !attribute.IsComputed() && meaning(v) == "":
			return tftypes.NewValue(t, nil), nil
		case v.IsNull() && t.Is(tftypes.Map{}):
			return tftypes.NewValue(t, map[string]tftypes.Value{}), nil
		case v.IsNull() && (t.Is(tftypes.List{}) || t.Is(tftypes.Set{})):
			return tftypes.NewValue(t, []tftypes.Value{}), nil
		}
		return v, nil
	})
	if err != nil {
		return like.Raw, err
	}
	merged := fields(tidy)
	for name, was := range fields(like.Raw) {
		attribute, isAttribute := like.Schema.GetAttributes()[name]
		unset := isAttribute && was.IsNull() && (attribute.IsComputed() || attribute.IsRequired())
		if !unset && meaning(was) == meaning(merged[name]) {
			merged[name] = was
		}
	}
	return tftypes.NewValue(tidy.Type(), merged), nil
}

// fields returns a copy of the members of an object or map.
func fields(v tftypes.Value) (members map[string]tftypes.Value) {
	_ = v.As(&members) // null has none
	return maps.Clone(members)
}

// meaning returns a text that is equal for values that say the same to the server, and empty for a zero value.
func meaning(v tftypes.Value) string {
	var parts []string
	switch t := v.Type(); {
	case !v.IsKnown() && t.Is(tftypes.String):
		return unknown
	case !v.IsKnown() || v.IsNull():
	case t.Is(tftypes.String):
		text := as[string](v)
		if isUnknown(text) {
			return unknown
		}
		return text
	case t.Is(tftypes.Bool):
		return strings.TrimPrefix(strconv.FormatBool(as[bool](v)), "false")
	case t.Is(tftypes.Number):
		if number := as[big.Float](v); number.Sign() != 0 {
			return number.Text('f', 0)
		}
	case t.Is(tftypes.List{}), t.Is(tftypes.Set{}):
		for _, item := range as[[]tftypes.Value](v) {
			parts = append(parts, strconv.Quote(meaning(item)))
		}
	default:
		for name, member := range fields(v) {
			parts = append(parts, strconv.Quote(name)+strconv.Quote(meaning(member)))
		}
	}
	if !v.Type().Is(tftypes.List{}) {
		slices.Sort(parts)
	}
	return strings.Join(parts, ",")
}

// as returns a known value whose type the caller has seen to fit T.
func as[T any](v tftypes.Value) (native T) {
	_ = v.As(&native)
	return native
}

// changed returns the names of the attributes that differ between two objects, or may turn out to.
func changed(before, after tftypes.Value) (names []string) {
	was := fields(before)
	for name, v := range fields(after) {
		if !v.IsFullyKnown() || meaning(v) != meaning(was[name]) {
			names = append(names, name)
		}
	}
	return names
}

func asError(diags diag.Diagnostics) error {
	if faults := diags.Errors(); len(faults) > 0 {
		return fmt.Errorf("%s: %s", faults[0].Summary(), faults[0].Detail())
	}
	return nil
}
