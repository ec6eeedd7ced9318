package provider

import (
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/int64default"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"muster/internal/api/wire"
	"muster/internal/auth/enrol"
)

type invitation struct {
	ID          string `tfsdk:"id"`
	Server      bool   `tfsdk:"server"`
	TTL         string `tfsdk:"ttl"`
	Uses        int    `tfsdk:"uses"`
	Description string `tfsdk:"description"`
	Renew       bool   `tfsdk:"renew"`

	Secret  string `tfsdk:"invitation"`
	Expires string `tfsdk:"expires"`
	Status  string `tfsdk:"status"`
}

// The values of an invitation's status.
const (
	invitationUsable = "usable"
	invitationEnded  = "ended" // it was used up or revoked, or has expired
)

var invitationKind = aclKind(kind[invitation]{
	name: "invitation",
	attributes: attributes{
		"id": assignedText, "invitation": assignedSecret, "expires": assignedText, "status": assignedText,
		"server": optionalSwitch, "ttl": optionalDuration, "description": optionalText, "renew": optionalSwitch,
		"uses": schema.Int64Attribute{Optional: true, Computed: true, Default: int64default.StaticInt64(1), Validators: []validator.Int64{int64validator.AtLeast(1)}},
	},
	replacedBy: []string{"server", "ttl", "uses", "description"},

	keepSpelling: func(m, old *invitation) { keepEqual(durationOf, &m.TTL, old.TTL) },

	identify: func(m *invitation, id string) error {
		m.ID = id
		return nil
	},
	read:   (*invitation).read,
	write:  (*invitation).write,
	remove: (*invitation).remove,
})

// stored looks for the invitation in the list, whose reply cannot be mistaken for a proxy's 404.
func (m *invitation) stored(s site) (*enrol.Invitation, error) {
	var usable []*enrol.Invitation
	if err := s.get(enrol.InvitationsPath, &usable); err != nil {
		return nil, err
	}
	for _, i := range usable {
		if i.ID == m.ID {
			return i, nil
		}
	}
	return nil, errGone
}

func (m *invitation) update(stored *enrol.Invitation) {
	m.ID = stored.ID
	m.Server = stored.Server
	m.Uses = stored.Uses
	m.Description = stored.Description
	m.Expires = stored.Expires.UTC().Format(time.RFC3339)
	m.Status = invitationUsable
}

// read keeps an invitation that has ended in the state, unless it is to be renewed. Otherwise each machine that joins
// would cause a new invitation that nobody asked for, and the replacement of whatever was given the old one.
func (m *invitation) read(s site) error {
	stored, err := m.stored(s)
	importing := m.Status == ""
	switch {
	case err == nil:
		m.update(stored)
	case errors.Is(err, errGone) && !m.Renew && !importing:
		m.Status = invitationEnded
	default:
		return err
	}
	return nil
}

func (m *invitation) write(s site, old *invitation) error {
	if old != nil { // Only renew changes in place.
		return nil
	}
	var made enrol.NewInvitation
	asked := enrol.InvitationRequest{Server: m.Server, TTL: wire.Duration(durationOf(m.TTL)), Uses: m.Uses, Description: m.Description}
	if err := s.put(enrol.InvitationsPath, asked, &made); err != nil {
		return err
	}
	m.update(&made.Invitation)
	m.Secret = made.Code
	return nil
}

func (m *invitation) remove(s site) error {
	err := s.delete(enrol.InvitationPath + url.PathEscape(m.ID))
	if !hasStatus(err, http.StatusNotFound) {
		return err
	}
	if _, readErr := m.stored(s); errors.Is(readErr, errGone) {
		return nil
	}
	return err
}
