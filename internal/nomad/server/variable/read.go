package variable

import (
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/store"
)

var errNotFound = wire.NotFound("variable not found")

// A view is a variable as clients see it.
type view struct {
	api.VariableMetadata
	Items api.VariableItems `json:",omitempty"`
}

// metadata describes v. A lock's ID is all that its holder needs to show, so the lock is shown only if withLock is set.
func (v *Variable) metadata(withLock bool) api.VariableMetadata {
	m := api.VariableMetadata{
		Namespace: v.Namespace, Path: v.Path, CreateIndex: v.CreateIndex, ModifyIndex: v.ModifyIndex, CreateTime: v.CreateTime, ModifyTime: v.ModifyTime,
	}
	if withLock && v.Lock != nil {
		m.Lock = &api.VariableLock{ID: v.Lock.ID.Reveal(), TTL: v.Lock.TTL.String(), LockDelay: v.Lock.Delay.String()}
	}
	return m
}

// PublicMetadata describes v without its lock, as anybody who may list it sees it.
func (v *Variable) PublicMetadata() api.VariableMetadata { return v.metadata(false) }

func isManagement(r *route.Request) bool { return r.Caller.Authorizer == acl.Unrestricted }

func refInPath(r *route.Request) Ref { return Ref{r.Namespace(), r.PathValue("path")} }

func (r Ref) need(permission acl.Permission) acl.Need { return permission.At(r.Namespace, r.Path) }

func read(r *route.Request) (any, error) {
	ref := refInPath(r)
	if err := r.Require(ref.need(acl.VariableRead)); err != nil {
		return nil, err
	}
	v := Table.Get(r.State, ref.key())
	if v == nil {
		return nil, errNotFound
	}
	items, err := v.open(r.State)
	return view{v.metadata(isManagement(r)), items}, err
}

// keyPrefix starts the keys of the variables in a namespace, which may be authz.AllNamespaces, whose paths start with prefix.
func keyPrefix(in, prefix string) string {
	if in == authz.AllNamespaces {
		return ""
	}
	return store.Key(in, prefix)
}

func watchList(r *route.Request) store.Topic {
	return store.Under(topicPrefix + keyPrefix(r.Namespace(), r.Query.Get("prefix")))
}

func list(r *route.Request) (any, error) {
	in := r.Namespace()
	prefix := r.Query.Get("prefix")
	if prefix != "" {
		r.FilterRequestedName(acl.Need{Permission: acl.VariableList, Name: in, Path: prefix, Scope: acl.Tree})
	}
	var rows []api.VariableMetadata
	for v := range Table.Scan(r.State, keyPrefix(in, prefix)) {
		if strings.HasPrefix(v.Path, prefix) && r.FilterRow(acl.Need{Permission: acl.VariableList, Name: v.Namespace, Path: v.Path, Stored: true}) {
			rows = append(rows, v.metadata(isManagement(r)))
		}
	}
	// The index follows only the paths that the caller may list, deleted ones too.
	index := r.State.Floor()
	for topic, mark := range r.State.TopicIndexes(topicPrefix + keyPrefix(in, prefix)) {
		space, path, _ := strings.Cut(topic[len(topicPrefix):], store.Separator)
		if mark > index && strings.HasPrefix(path, prefix) && r.Allows(acl.VariableList.At(space, path)) {
			index = mark
		}
	}
	r.SetIndex(index)
	return route.FilteredPage(r, rows, func(m api.VariableMetadata) string { return m.Namespace + "." + m.Path })
}
