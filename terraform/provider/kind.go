package provider

import (
	"github.com/hashicorp/terraform-plugin-framework-validators/listvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/setvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringdefault"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

// A kind defines a resource whose attributes are the fields of M. Wherever a function
// takes old, that is the state, and nil for a resource that is being created.
type kind[M any] struct {
	name       string
	attributes attributes
	blocks     blocks
	replacedBy []string // the attributes that cannot change in place

	scheduler  bool             // it is on Nomad's API
	datacenter func(*M) *string // nil if it has no such attribute
	global     func(*M) bool    // whether the primary datacenter holds the original; nil if never

	// keepSpelling gives an attribute its text from old if the two say the same, so that the plan shows no change. It is optional.
	// It may decide only by that attribute and by old: the plan is made again at apply, when more is known, and must come out the same.
	keepSpelling func(m, old *M)
	// configured, if it is set, gives the plan what write needs of the configuration.
	configured func(m, config *M)

	// The next three are optional. They run before apply, so strings may be unknown,
	// but the first two wait until the attributes in waitsFor are known.
	waitsFor    []string
	validate    func(*M) (warnings []string, err error) // checks the configuration alone
	complete    func(m, config, old *M)                 // fills in the attributes that follow from the configuration
	checkChange func(m *M, s site, old *M) error        // checks a change with the cluster, once it is permitted

	// These return the permissions that each operation needs. Those of toRead must rule out that ACLs hide any part of the resource.
	toRead   func(*M) []demand
	toWrite  func(m, old *M) []demand
	toRemove func(*M) []demand
	// protection returns why the resource must not be destroyed or replaced, or nothing. It is optional.
	protection func(*M) string

	identify func(m *M, importID string) error
	read     func(*M, site) error             // updates m, or returns errGone
	write    func(m *M, s site, old *M) error // on an error the state stays as it was, unless the error is an afterWrite
	remove   func(*M, site) error
}

// An afterWrite is an error that came once the cluster had been changed. The apply fails, and the state records the change.
type afterWrite struct{ error }

func (k kind[M]) resource() resource.Resource { return &managed[M]{kind: k} }

func always[M any](*M) bool { return true }

type (
	attributes = map[string]schema.Attribute
	blocks     = map[string]schema.Block
)

// The shapes that attributes have.
var (
	notEmpty = []validator.String{stringvalidator.LengthAtLeast(1)}
	kept     = []planmodifier.String{stringplanmodifier.UseStateForUnknown()}

	requiredName   = schema.StringAttribute{Required: true, Validators: notEmpty}
	requiredText   = schema.StringAttribute{Required: true}
	optionalText   = schema.StringAttribute{Optional: true}
	defaultedName  = schema.StringAttribute{Optional: true, Computed: true, Validators: notEmpty}
	derivedText    = schema.StringAttribute{Computed: true}
	assignedText   = schema.StringAttribute{Computed: true, PlanModifiers: kept} // assigned once, by the server
	assignedSecret = schema.StringAttribute{Computed: true, Sensitive: true, PlanModifiers: kept}
	nameOrAssigned = schema.StringAttribute{Optional: true, Computed: true, Validators: notEmpty, PlanModifiers: kept}
	optionalSecret = schema.StringAttribute{Optional: true, Sensitive: true}
	optionalSwitch = schema.BoolAttribute{Optional: true}
	optionalList   = schema.ListAttribute{Optional: true, ElementType: types.StringType}
	optionalSet    = schema.SetAttribute{Optional: true, ElementType: types.StringType}
	optionalMap    = schema.MapAttribute{Optional: true, ElementType: types.StringType}
)

func setOf(a attributes, b blocks) schema.Block {
	return schema.SetNestedBlock{NestedObject: schema.NestedBlockObject{Attributes: a, Blocks: b}}
}

func atMostOne(a attributes) schema.Block {
	return schema.ListNestedBlock{NestedObject: schema.NestedBlockObject{Attributes: a}, Validators: []validator.List{listvalidator.SizeAtMost(1)}}
}

func atMostOneOf(b blocks) schema.Block {
	return schema.ListNestedBlock{NestedObject: schema.NestedBlockObject{Blocks: b}, Validators: []validator.List{listvalidator.SizeAtMost(1)}}
}

func listOf(a attributes) schema.Block {
	return schema.ListNestedBlock{NestedObject: schema.NestedBlockObject{Attributes: a}}
}

func atLeastOne(a attributes) schema.Block {
	return schema.SetNestedBlock{
		NestedObject: schema.NestedBlockObject{Attributes: a},
		Validators:   []validator.Set{setvalidator.IsRequired(), setvalidator.SizeAtLeast(1)},
	}
}

func requiredChoice(choices ...string) schema.Attribute {
	return schema.StringAttribute{Required: true, Validators: []validator.String{stringvalidator.OneOf(choices...)}}
}

func nameOr(fallback string) schema.Attribute {
	return schema.StringAttribute{Optional: true, Computed: true, Validators: notEmpty, Default: stringdefault.StaticString(fallback)}
}

// only returns the content of a block that atMostOne defines.
func only[B any](list []B) (block B) {
	if len(list) > 0 {
		block = list[0]
	}
	return block
}
