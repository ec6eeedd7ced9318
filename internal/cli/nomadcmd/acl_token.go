package nomadcmd

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var tokenCommand = &command.Command{
	Name:    "token",
	Summary: "Manage tokens",
	Sub: []*command.Command{
		{
			Name:     "create",
			Summary:  "Create a token",
			Examples: []string{"-name ci -policy deployers -ttl 8h"},
			Reach:    command.Scheduler,
			Setup: withFlags(formats, func(f *command.Flags) action {
				edit := declareToken(f)
				token := api.ACLToken{Type: "client"}
				f.BoolVar(&token.Global, "global", false, "Mark the token as valid in every region")
				f.DurationVar(&token.ExpirationTTL, "ttl", 0, "Have the token expire after this `duration`")
				return func(c *call) error {
					created, _, err := c.api.ACLTokens().Create(edit(&token), nil)
					return show(c, created, err, describeToken)
				}
			}),
		},
		{
			Name:     "update",
			Args:     "ACCESSOR",
			Summary:  "Change a token",
			Help:     "Policies, if any are given, replace the token's; so do roles.",
			Examples: []string{"-policy readers 6a12f3c8-5d1e-4b7a-9c2d-0e8f7a6b5c4d"},
			Reach:    command.Scheduler,
			Setup: withFlags(formats, func(f *command.Flags) action {
				edit := declareToken(f)
				return func(c *call) error {
					token, _, err := c.api.ACLTokens().Info(url.PathEscape(c.Arg(0)), nil)
					if err == nil {
						token, _, err = c.api.ACLTokens().Update(edit(token), nil)
					}
					return show(c, token, err, describeToken)
				}
			}),
		},
		{
			Name:     "list",
			Summary:  "List tokens",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				return view[*api.ACLTokenListStub]{
					empty:  "No tokens found",
					header: "Name|Type|Global|Accessor ID|Expired",
					row: func(t *api.ACLTokenListStub) row {
						return row{t.Name, t.Type, t.Global, t.AccessorID, t.ExpirationTime != nil && t.ExpirationTime.Before(time.Now())}
					},
				}.list(c, c.api.ACLTokens().List)
			}),
		},
		{
			Name:     "info",
			Args:     "ACCESSOR",
			Summary:  "Print a token",
			Examples: []string{"6a12f3c8-5d1e-4b7a-9c2d-0e8f7a6b5c4d"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				token, _, err := c.api.ACLTokens().Info(url.PathEscape(c.Arg(0)), nil)
				return show(c, token, err, describeToken)
			}),
		},
		{
			Name:     "self",
			Summary:  "Print the token in use",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				token, _, err := c.api.ACLTokens().Self(nil)
				return show(c, token, err, describeToken)
			}),
		},
		{
			Name:     "delete",
			Args:     "ACCESSOR",
			Summary:  "Delete a token",
			Examples: []string{"6a12f3c8-5d1e-4b7a-9c2d-0e8f7a6b5c4d"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(noShared, func(c *call) error {
				_, err := c.api.ACLTokens().Delete(url.PathEscape(c.Arg(0)), nil)
				return c.printSuccess(err, "Successfully deleted %s token!", c.Arg(0))
			}),
		},
	},
}

// declareToken declares a token's flags, and returns the function that applies the given ones to a token.
func declareToken(f *command.Flags) func(*api.ACLToken) *api.ACLToken {
	name := f.String("name", "", "The token's `name`")
	kind := f.String("type", "", "The token's type, `client|management`; a new one is client")
	policies := f.List("policy", "The `name` of a policy to grant")
	roleIDs := f.List("role-id", "The `ID` of a role to grant")
	roleNames := f.List("role-name", "The `name` of a role to grant")
	return func(t *api.ACLToken) *api.ACLToken {
		t.Name = cmp.Or(*name, t.Name)
		t.Type = cmp.Or(*kind, t.Type)
		if *policies != nil {
			t.Policies = *policies
		}
		if f.Given("role-id", "role-name") {
			t.Roles = slices.Concat(each(*roleIDs, func(id string) *api.ACLTokenRoleLink { return &api.ACLTokenRoleLink{ID: id} }),
				each(*roleNames, func(name string) *api.ACLTokenRoleLink { return &api.ACLTokenRoleLink{Name: name} }))
		}
		return t
	}
}

func describeToken(c *call, t *api.ACLToken) {
	policies := fmt.Sprint(t.Policies)
	expiry := none
	if t.Type == "management" {
		policies = "n/a"
	}
	if t.ExpirationTime != nil {
		expiry = cell(*t.ExpirationTime)
	}
	c.fields(
		"Accessor ID", t.AccessorID,
		"Secret ID", t.SecretID,
		"Name", t.Name,
		"Type", t.Type,
		"Global", t.Global,
		"Create Time", t.CreateTime,
		"Expiry Time", expiry,
		"Create Index", t.CreateIndex,
		"Modify Index", t.ModifyIndex,
		"Policies", policies,
	)
	if len(t.Roles) > 0 {
		c.heading("Roles")
		c.table("ID|Name", each(t.Roles, func(r *api.ACLTokenRoleLink) row { return row{r.ID, r.Name} }))
	}
}
