package agent

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// derivedFrom names the keys behind the fields of config.Config that have none of their own. An empty entry follows from other fields, which are named themselves.
var derivedFrom = map[string]string{
	"BindAddr": "bind_addr", "AdvertiseAddr": "advertise_addr", "AdvertiseAddrWAN": "advertise_addr_wan",
	"HTTPAddrs": "the addresses of HTTP", "HTTPSockets": "the addresses of HTTP", "HTTPSAddrs": "the addresses of HTTPS", "DNSAddrs": "the addresses of DNS",
	"RetryJoinLookups": "retry_join", "RetryJoinWANLookups": "retry_join_wan", "BootstrapEntries": "config_entries", "TLS": "tls", "Audit": "audit",
	"Cluster": "", "Gossip": "", "WAN": "", "LoopbackOnly": "", "HasGossipKey": "",
}

// changedKeys returns the keys, as a configuration spells them, in which two values of a field differ.
func changedKeys(field reflect.StructField, running, loaded reflect.Value) (keys []string) {
	if reflect.DeepEqual(running.Interface(), loaded.Interface()) {
		return nil
	}
	tag, _, _ := strings.Cut(field.Tag.Get("key"), ",")
	if key, derived := derivedFrom[field.Name]; derived && tag == "-" {
		return slices.DeleteFunc([]string{key}, func(key string) bool { return key == "" })
	}
	if tag == "-" {
		tag = ""
	}
	key := cmp.Or(tag, snakeCase(field.Name))
	running = reflect.Indirect(running)
	loaded = reflect.Indirect(loaded)
	if running.Kind() != reflect.Struct || loaded.Kind() != reflect.Struct {
		return []string{key}
	}
	if field.Anonymous {
		key = ""
	}
	for inner, value := range running.Fields() {
		if !inner.IsExported() {
			continue
		}
		for _, changed := range changedKeys(inner, value, loaded.FieldByIndex(inner.Index)) {
			keys = append(keys, strings.TrimPrefix(key+"."+changed, "."))
		}
	}
	if keys == nil && key != "" {
		return []string{key}
	}
	return keys
}

func snakeCase(name string) string {
	var key []rune
	for i, r := range name {
		if i > 0 && unicode.IsUpper(r) && unicode.IsLower(rune(name[i-1])) {
			key = append(key, '_')
		}
		key = append(key, unicode.ToLower(r))
	}
	return string(key)
}
