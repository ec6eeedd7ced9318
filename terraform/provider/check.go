package provider

import (
	"cmp"
	"fmt"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

// A checkBlock is a check in the catalog, which an outside monitor runs.
type checkBlock struct {
	ID              string        `tfsdk:"check_id"`
	Name            string        `tfsdk:"name"`
	Notes           string        `tfsdk:"notes"`
	Status          string        `tfsdk:"status"` // If it is empty, the monitor sets the status.
	TCP             string        `tfsdk:"tcp"`
	HTTP            string        `tfsdk:"http"`
	Method          string        `tfsdk:"method"`
	Headers         []headerBlock `tfsdk:"header"`
	TLSSkipVerify   bool          `tfsdk:"tls_skip_verify"`
	Interval        string        `tfsdk:"interval"`
	Timeout         string        `tfsdk:"timeout"`
	DeregisterAfter string        `tfsdk:"deregister_critical_service_after"`
}

type headerBlock struct {
	Name   string   `tfsdk:"name"`
	Values []string `tfsdk:"value"`
}

var checkSchema = setOf(attributes{
	"check_id":                          requiredName,
	"name":                              requiredName,
	"notes":                             optionalText,
	"tcp":                               optionalText,
	"http":                              optionalText,
	"method":                            optionalText,
	"tls_skip_verify":                   optionalSwitch,
	"interval":                          optionalText,
	"timeout":                           optionalText,
	"deregister_critical_service_after": optionalText,
	"status": schema.StringAttribute{
		Optional: true,
		Validators: []validator.String{
			stringvalidator.OneOf(consul.HealthPassing, consul.HealthWarning, consul.HealthCritical),
		},
	},
}, blocks{"header": setOf(attributes{"name": requiredName, "value": schema.ListAttribute{Required: true, ElementType: types.StringType}}, nil)})

func (c checkBlock) definition() (d consul.HealthCheckDefinition, err error) {
	duration := func(name, text string) time.Duration {
		length, invalid := time.ParseDuration(cmp.Or(text, "0"))
		if (invalid != nil || length < 0) && !isUnknown(text) {
			err = fmt.Errorf("check %q: %s must be a duration such as \"30s\", not %q", c.ID, name, text)
		}
		return length
	}
	d = consul.HealthCheckDefinition{
		TCP:                                    c.TCP,
		HTTP:                                   c.HTTP,
		Method:                                 c.Method,
		TLSSkipVerify:                          c.TLSSkipVerify,
		Header:                                 map[string][]string{},
		IntervalDuration:                       duration("interval", c.Interval),
		TimeoutDuration:                        duration("timeout", c.Timeout),
		DeregisterCriticalServiceAfterDuration: duration("deregister_critical_service_after", c.DeregisterAfter),
	}
	for _, header := range c.Headers {
		if _, twice := d.Header[header.Name]; twice {
			err = fmt.Errorf("check %q: the header %q is given twice", c.ID, header.Name)
		}
		d.Header[header.Name] = header.Values
	}
	return d, err
}

// row returns the check to register. It keeps the result of stored, which may be nil.
func (c checkBlock) row(serviceID string, stored *consul.HealthCheck) (*consul.HealthCheck, error) {
	stored = cmp.Or(stored, new(consul.HealthCheck))
	definition, err := c.definition()
	return &consul.HealthCheck{
		CheckID:    c.ID,
		Name:       c.Name,
		Notes:      c.Notes,
		ServiceID:  serviceID,
		Definition: definition,
		Status:     cmp.Or(c.Status, stored.Status),
		Output:     stored.Output,
	}, err
}

// updated returns the stored check as a block. A duration that has not changed keeps its spelling from c.
func (c checkBlock) updated(stored *consul.HealthCheck) checkBlock {
	d := stored.Definition
	next := checkBlock{
		ID:              stored.CheckID,
		Name:            stored.Name,
		Notes:           stored.Notes,
		TCP:             d.TCP,
		HTTP:            d.HTTP,
		Method:          d.Method,
		TLSSkipVerify:   d.TLSSkipVerify,
		Interval:        spellDuration(d.IntervalDuration, c.Interval),
		Timeout:         spellDuration(d.TimeoutDuration, c.Timeout),
		DeregisterAfter: spellDuration(d.DeregisterCriticalServiceAfterDuration, c.DeregisterAfter),
	}
	if c.Status != "" {
		next.Status = stored.Status
	}
	for name, values := range d.Header {
		next.Headers = append(next.Headers, headerBlock{name, values})
	}
	return next
}
