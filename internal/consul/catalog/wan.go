package catalog

import (
	"cmp"
	"encoding/json"
	"maps"

	"muster/internal/api/route"
)

// This file serves translate_wan_addrs: a node or an instance of another datacenter is given at its tagged address for the WAN, if it has one.

// wanAddress returns a node's address for the WAN, or "".
func wanAddress(tagged map[string]string) string {
	return cmp.Or(tagged["wan"], tagged["wan_ipv4"], tagged["wan_ipv6"])
}

// wanEndpoint is wanAddress for an instance. As in Consul, only the tag "wan" gives a port.
func wanEndpoint(tagged map[string]Address) Address {
	return Address{Address: cmp.Or(tagged["wan"].Address, tagged["wan_ipv4"].Address, tagged["wan_ipv6"].Address), Port: tagged["wan"].Port}
}

// AtWAN returns the node as another datacenter reaches it. Its tagged addresses of each family are those for the WAN too.
func (n *Node) AtWAN() *Node {
	if n == nil || wanAddress(n.TaggedAddresses) == "" {
		return n
	}
	moved := *n
	moved.Address = wanAddress(n.TaggedAddresses)
	moved.TaggedAddresses = withWANFamilies(n.TaggedAddresses)
	return &moved
}

// AtWAN is Node.AtWAN for an instance and its node.
func (i Instance) AtWAN() Instance {
	i.Node = i.Node.AtWAN()
	wan := wanEndpoint(i.Service.TaggedAddresses)
	moved := *i.Service
	if wan.Address != "" {
		moved.Address = wan.Address
		moved.TaggedAddresses = withWANFamilies(moved.TaggedAddresses)
	}
	moved.Port = cmp.Or(wan.Port, moved.Port)
	i.Service = &moved
	return i
}

func withWANFamilies[A any](tagged map[string]A) map[string]A {
	tagged = maps.Clone(tagged)
	tagged["lan_ipv4"] = tagged["wan_ipv4"]
	tagged["lan_ipv6"] = tagged["wan_ipv6"]
	return tagged
}

// An object is a row in a reply. Its fields stay encoded, so that those of a newer datacenter are passed on too.
type object map[string]json.RawMessage

// A rewrite changes one JSON value.
type rewrite func(json.RawMessage) (json.RawMessage, error)

// edit returns a rewrite that decodes a value, changes it and encodes it again. A null stays.
func edit[T any](change func(T) error) rewrite {
	return func(text json.RawMessage) (json.RawMessage, error) {
		var value *T
		if err := json.Unmarshal(text, &value); err != nil || value == nil {
			return text, err
		}
		if err := change(*value); err != nil {
			return nil, err
		}
		return json.Marshal(value)
	}
}

// items rewrites each item of a list.
func items(each rewrite) rewrite {
	return edit(func(list []json.RawMessage) (err error) {
		for i := 0; i < len(list) && err == nil; i++ {
			list[i], err = each(list[i])
		}
		return err
	})
}

// members rewrites the members of an object that have those names. The name "*" stands for all.
func members(byName map[string]rewrite) rewrite {
	return edit(func(o object) (err error) {
		for name, text := range o {
			for _, key := range [...]string{name, "*"} {
				if change := byName[key]; change != nil && err == nil {
					o[name], err = change(text)
				}
			}
		}
		return err
	})
}

func (o object) get(name string, into any) error {
	if o[name] == nil {
		return nil
	}
	return json.Unmarshal(o[name], into)
}

func (o object) moveNode() (err error) {
	var tagged map[string]string
	if err = o.get("TaggedAddresses", &tagged); err == nil && wanAddress(tagged) != "" {
		o["Address"], err = json.Marshal(wanAddress(tagged))
	}
	return err
}

// moveService takes the prefix of the instance's fields, which a ServiceNode has.
func (o object) moveService(prefix string) (err error) {
	var tagged map[string]Address
	err = o.get(prefix+"TaggedAddresses", &tagged)
	if address := wanEndpoint(tagged).Address; err == nil && address != "" {
		o[prefix+"Address"], err = json.Marshal(address)
	}
	if port := wanEndpoint(tagged).Port; err == nil && port != 0 {
		o[prefix+"Port"], err = json.Marshal(port)
	}
	return err
}

var (
	nodeAtWAN      = edit(object.moveNode)
	serviceAtWAN   = edit(func(o object) error { return o.moveService("") })
	instancesAtWAN = items(members(map[string]rewrite{"Node": nodeAtWAN, "Service": serviceAtWAN}))

	translateNodes        = ofOtherDC(items(nodeAtWAN))
	translateInstances    = ofOtherDC(instancesAtWAN)
	translateServiceNodes = ofOtherDC(items(edit(func(o object) error { return cmp.Or(o.moveNode(), o.moveService("Service")) })))
	translateNodeList     = ofOtherDC(members(map[string]rewrite{"Node": nodeAtWAN, "Services": items(serviceAtWAN)}))
	translateNodeMap      = ofOtherDC(members(map[string]rewrite{"Node": nodeAtWAN, "Services": members(map[string]rewrite{"*": serviceAtWAN})}))
)

func ofOtherDC(change rewrite) route.Translator {
	return func(body []byte, asked, own string) ([]byte, error) {
		if asked == own {
			return nil, nil
		}
		return change(body)
	}
}

// TranslateQueryResult is the route.Translator for a prepared query's result. That names its datacenter, since the query may have failed over.
func TranslateQueryResult(body []byte, _, own string) ([]byte, error) {
	var result struct{ Datacenter string }
	if err := json.Unmarshal(body, &result); err != nil || result.Datacenter == own {
		return nil, err
	}
	return members(map[string]rewrite{"Nodes": instancesAtWAN})(body)
}
