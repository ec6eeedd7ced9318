package workbench

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/client"
	"muster/internal/auth/identity"
	"muster/internal/cli/command"
	"muster/internal/cli/remoteacl"
)

// A tokenSummary is a token as whoami shows it.
type tokenSummary struct {
	AccessorID  string   `json:",omitempty"`
	Description string   `json:",omitempty"`
	Management  bool     `json:",omitempty"`
	Holds       []string `json:",omitempty"`
}

type slotSummary struct {
	Slot identity.Slot
	From string `json:",omitempty"`
	tokenSummary
	Problem string `json:",omitempty"`
}

type whoAmI struct {
	Enabled bool // whether ACLs are enabled
	tokenSummary
	Anonymous bool          `json:",omitempty"`
	Slot      string        `json:",omitempty"` // the agent's slot whose token was used, since the request had none
	Slots     []slotSummary `json:",omitempty"`
	Unseen    []string      `json:",omitempty"` // what the token may not be shown
}

func whoAmICommand() *command.Command {
	return &command.Command{
		Name:     "whoami",
		Summary:  "Show whom requests run as, and what fills the agent's token slots",
		Help:     "The slots need agent:read, and their policies acl:read. Exits with 2 if a slot's token does not work.",
		Examples: []string{""},
		Setup: func(f *command.Flags) command.Action {
			asJSON := f.Format()
			return func(c *command.Call) error {
				cl, err := connect(c, false, policyOptions{defaultPolicy: "deny"})
				if err != nil {
					return err
				}
				me, err := cl.whoAmI()
				if err != nil {
					return err
				}
				broken := slices.ContainsFunc(me.Slots, func(s slotSummary) bool { return s.Problem != "" })
				return printResult(c, *asJSON, me, !broken, showMe)
			}
		},
	}
}

func (cl *cluster) whoAmI() (whoAmI, error) {
	me := whoAmI{Enabled: true, Anonymous: cl.self.Anonymous, Slot: cl.self.Slot}
	if cl.foreign == nil && cl.self.AccessorID == "" {
		return whoAmI{}, nil
	}
	err := cl.readOwnToken(&me.tokenSummary)
	me.AccessorID = cmp.Or(me.AccessorID, cl.self.AccessorID)
	if cl.foreign != nil || cl.isNomad() {
		if cl.foreign == nil { // A workload or an anonymous caller has no token to read.
			err = nil
		}
		return me, err
	}
	var occupants []identity.SlotStatus
	if err := cl.get("/v1/muster/agent/slots", &occupants); client.Status(err) == http.StatusForbidden {
		me.Unseen = append(me.Unseen, "the agent's slots, which need agent:read")
	} else if err != nil {
		return me, err
	}
	reads, err := (&subject{cluster: cl}).decide(acl.ACLRead.Need())
	if !reads.Allowed && occupants != nil {
		me.Unseen = append(me.Unseen, "what the slots' tokens hold, which needs acl:read")
	}
	for _, o := range occupants {
		slot := slotSummary{Slot: o.Slot, From: o.From, Problem: cmp.Or(o.Dead, o.Unchecked)}
		slot.AccessorID = o.AccessorID
		if reads.Allowed && slot.Problem == "" && o.AccessorID != "" && o.AccessorID != identity.RecoveryAccessor {
			h, failed := cl.Holder(o.AccessorID)
			slot.Description = h.Description
			slot.Management = h.Unrestricted
			err = errors.Join(err, failed)
			for _, source := range h.Sources {
				slot.Holds = append(slot.Holds, source.String())
			}
		}
		me.Slots = append(me.Slots, slot)
	}
	return me, err
}

// readOwnToken reads the token in use, which needs no permission on any agent.
func (cl *cluster) readOwnToken(p *tokenSummary) error {
	if cl.isNomad() {
		t, err := (&remoteacl.Nomad{Get: cl.getWithHeader}).Token("")
		*p = tokenSummary{AccessorID: t.AccessorID, Description: t.Name, Management: t.IsManagement()}
		p.Holds = append(labelled("policy", t.Policies...), labelled("role", linkNames(t.Roles)...)...)
		if err == nil && t.AuthMethod != "" {
			return cl.readOtherAPIsGrants(p)
		}
		return err
	}
	t, err := (&remoteacl.Consul{Get: cl.getWithHeader}).Token("")
	*p = tokenSummary{AccessorID: t.AccessorID, Description: t.Description}
	p.Holds = consulHoldings(t.Policies, t.Roles, t.Identities)
	if t.Rules != "" {
		p.Holds = append(p.Holds, "legacy rules")
	}
	if err == nil && t.AuthMethod != "" {
		return cl.readOtherAPIsGrants(p)
	}
	return err
}

// readOtherAPIsGrants adds what the binding rules of the API that is not being asked gave to a login's token.
func (cl *cluster) readOtherAPIsGrants(p *tokenSummary) error {
	var t struct {
		NomadPolicies []string
		NomadRoles    []identity.Link
		Consul        struct {
			Policies, Roles []identity.Link
			identity.Identities
		}
	}
	if err := cl.get("/v1/acl/token/self", &t); err != nil {
		return err
	}
	p.Holds = slices.Concat(p.Holds, labelled("Nomad's policy", t.NomadPolicies...), labelled("Nomad's role", linkNames(t.NomadRoles)...))
	for _, held := range consulHoldings(t.Consul.Policies, t.Consul.Roles, t.Consul.Identities) {
		p.Holds = append(p.Holds, "Consul's "+held)
	}
	return nil
}

func consulHoldings(policies, roles []identity.Link, ids identity.Identities) []string {
	holds := append(labelled("policy", linkNames(policies)...), labelled("role", linkNames(roles)...)...)
	for _, id := range ids.ServiceIdentities {
		holds = append(holds, labelled("service identity", id.ServiceName)...)
	}
	for _, id := range ids.NodeIdentities {
		holds = append(holds, labelled("node identity", id.NodeName)...)
	}
	for _, template := range ids.TemplatedPolicies {
		holds = append(holds, labelled("templated policy", template.TemplateName)...)
	}
	return holds
}

func linkNames(links []identity.Link) (names []string) {
	for _, link := range links {
		names = append(names, link.Name)
	}
	return names
}

func labelled(kind string, names ...string) (labels []string) {
	for _, name := range names {
		labels = append(labels, acl.Source{Kind: kind, Name: name}.String())
	}
	return labels
}

func (p tokenSummary) holds() string {
	if p.Management {
		return "everything, as a management token"
	}
	return cmp.Or(strings.Join(p.Holds, ", "), "-")
}

func showMe(c *command.Call, me whoAmI) {
	if !me.Enabled {
		c.Printf("%v.\n", remoteacl.ErrDisabled)
		return
	}
	c.Table(2, [][]string{{"AccessorID:", me.AccessorID}, {"Description:", cmp.Or(me.Description, "-")}, {"Holds:", me.holds()}})
	if me.Anonymous {
		c.Printf("No token was sent, so requests run as anonymous.\n")
	} else if me.Slot != "" {
		c.Printf("No token was sent, so the agent uses the one in its %s slot.\n", me.Slot)
	}
	rows := [][]string{{"Slot", "AccessorID", "Set by", "Holds"}}
	for _, s := range me.Slots {
		switch {
		case s.Problem != "":
			rows = append(rows, []string{string(s.Slot), cmp.Or(s.AccessorID, "?"), s.From, "nothing, because " + s.Problem})
		case s.From != "":
			rows = append(rows, []string{string(s.Slot), s.AccessorID, s.From, s.holds()})
		default:
			rows = append(rows, []string{string(s.Slot), "empty", "-", cmp.Or(slotFallbacks[s.Slot], "-")})
		}
	}
	if me.Slots != nil {
		c.Printf("\n")
		c.Table(2, rows)
	}
	for _, unseen := range me.Unseen {
		c.Printf("Not shown: %s.\n", unseen)
	}
}

// slotFallbacks says whose token is used while a slot is empty.
var slotFallbacks = map[identity.Slot]string{
	identity.DefaultSlot:      "the anonymous token stands in",
	identity.DNSSlot:          "the default slot stands in",
	identity.RegistrationSlot: "the default slot stands in",
}
