package cli

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var kvCommand = &command.Command{
	Name: "kv", Summary: "Read and write the key-value store",
	Examples: []string{"put app/port 8080", "get app/port", "get -recurse app/"},
	Sub: []*command.Command{{
		Name:     "get",
		Args:     "[KEY]",
		Summary:  "Print a value, or list what is under a prefix",
		Examples: []string{"app/port", "-detailed app/port", "-keys app/", "-recurse app/"},
		Reach:    command.Cluster,
		Setup:    kvGet,
	}, {
		Name:     "put",
		Args:     "KEY [DATA]",
		Summary:  "Write a value",
		Help:     "DATA is the value itself, @FILE for a file's contents, or - for standard input.",
		Examples: []string{"app/port 8080", "app/cert @cert.pem", "-cas -modify-index=17 app/port 8081"},
		Reach:    command.Cluster,
		Setup:    kvPut,
	}, {
		Name:     "delete",
		Args:     "[KEY]",
		Summary:  "Delete a key, or every key under a prefix",
		Examples: []string{"app/port", "-recurse app/"},
		Reach:    command.Cluster,
		Setup:    kvDelete,
	}, kvExportCommand, kvImportCommand},
}

var errMissingKey = command.Failf("Error! Missing KEY argument")

func queryFailed(err error) error { return command.Failf("Error querying Consul agent: %v", err) }

// asIs adds the leading slash that the official library removes from a key. Otherwise "//" would be sent as the empty prefix.
func asIs(key string) string { return "/" + key }

func kvGet(f *command.Flags) command.Action {
	encode := f.Bool("base64", false, "Print values in base64")
	detailed := f.Bool("detailed", false, "Print each key's indexes, flags and session too")
	keysOnly := f.Bool("keys", false, "List the keys under the prefix, without values")
	recurse := f.Bool("recurse", false, "Print every key and value under the prefix")
	separator := f.String("separator", "/", "With -keys, list no deeper than this; empty for every key")
	return func(c *command.Call) error {
		key := strings.TrimPrefix(c.Arg(0), "/")
		show := func(pair *api.KVPair) {
			value := string(pair.Value)
			if *encode {
				value = base64.StdEncoding.EncodeToString(pair.Value)
			}
			if *detailed {
				c.Printf("CreateIndex      %d\nFlags            %d\nKey              %s\nLockIndex        %d\nModifyIndex      %d\nSession          %s\nValue",
					pair.CreateIndex, pair.Flags, pair.Key, pair.LockIndex, pair.ModifyIndex, cmp.Or(pair.Session, "-"))
				if value != "" {
					c.Printf("            ")
				}
			} else if *recurse {
				c.Printf("%s:", pair.Key)
			}
			fmt.Fprintln(c.Stdout, value)
		}
		switch {
		case *keysOnly:
			c.Listing()
			if *recurse && !f.Given("separator") {
				*separator = ""
			}
			keys, _, err := c.API.KV().Keys(asIs(key), *separator, c.Query())
			if err != nil {
				return queryFailed(err)
			}
			for _, key := range keys {
				c.Printf("%s\n", key)
			}
		case *recurse:
			c.Listing()
			pairs, _, err := c.API.KV().List(asIs(key), c.Query())
			if err != nil {
				return queryFailed(err)
			}
			for i, pair := range pairs {
				if *detailed && i > 0 {
					c.Printf("\n")
				}
				show(pair)
			}
		case key == "":
			return errMissingKey
		default:
			pair, _, err := c.API.KV().Get(asIs(key), c.Query())
			if err != nil {
				return queryFailed(err)
			}
			if pair == nil {
				return command.Failf("Error! No key exists at: %s", key)
			}
			show(pair)
		}
		return nil
	}
}

// A casFlags makes a write depend on the key's modify index.
type casFlags struct {
	flags *command.Flags
	on    *bool
	index *uint64
}

func declareCAS(f *command.Flags) casFlags {
	return casFlags{
		flags: f,
		on:    f.Bool("cas", false, "Go ahead only if the key is still at -modify-index"),
		index: f.Uint64("modify-index", 0, "For -cas, the key's ModifyIndex; 0 means that it must not exist"),
	}
}

func (c casFlags) check() error {
	switch {
	case *c.on && !c.flags.Given("modify-index"):
		return command.Failf("Must specify -modify-index with -cas!")
	case !*c.on && *c.index != 0:
		return command.Failf("Cannot specify -modify-index without -cas!")
	}
	return nil
}

func kvPut(f *command.Flags) command.Action {
	var pair api.KVPair
	cas := declareCAS(f)
	acquire := f.Bool("acquire", false, "Lock the key for -session")
	release := f.Bool("release", false, "Release the lock that -session holds on the key")
	decode := f.Bool("base64", false, "Decode DATA from base64 first")
	f.Uint64Var(&pair.Flags, "flags", 0, "A number to keep with the key, for clients' own use")
	f.StringVar(&pair.Session, "session", "", "The session's `ID`, for -acquire and -release")
	return func(c *command.Call) (err error) {
		if err := cas.check(); err != nil {
			return err
		}
		locking := *acquire || *release
		switch {
		case c.Arg(0) == "":
			return errMissingKey
		case *acquire && *release || locking && *cas.on:
			return errors.New("use only one of -cas, -acquire and -release")
		case locking && pair.Session == "":
			return command.Failf("Error! Missing -session (required with -acquire and -release)")
		case !locking && pair.Session != "":
			return errors.New("-session needs -acquire or -release")
		}
		pair.Key = c.Arg(0)
		pair.ModifyIndex = *cas.index
		if pair.Value, err = c.Data(c.Arg(1)); err != nil {
			return err
		}
		if *decode {
			if pair.Value, err = base64.StdEncoding.DecodeString(string(pair.Value)); err != nil {
				return fmt.Errorf("decode DATA: %w", err)
			}
		}
		kv := c.API.KV()
		done := true
		success := "Data written to"
		failure := ""
		switch {
		case *cas.on:
			failure = "write to " + pair.Key + ": CAS failed"
			done, _, err = kv.CAS(&pair, nil)
		case *acquire:
			success = "Lock acquired on"
			failure = "acquire lock"
			done, _, err = kv.Acquire(&pair, nil)
		case *release:
			success = "Lock released on"
			failure = "release lock"
			done, _, err = kv.Release(&pair, nil)
		default:
			_, err = kv.Put(&pair, nil)
		}
		if err != nil {
			return command.Failf("Error! Failed writing data: %v", err)
		}
		if !done {
			return command.Failf("Error! Did not %s", failure)
		}
		c.Printf("Success! %s: %s\n", success, pair.Key)
		return nil
	}
}

func kvDelete(f *command.Flags) command.Action {
	cas := declareCAS(f)
	recurse := f.Bool("recurse", false, "Delete every key that starts with KEY; without KEY, every key")
	return func(c *command.Call) (err error) {
		if err := cas.check(); err != nil {
			return err
		}
		kv := c.API.KV()
		key := strings.TrimPrefix(c.Arg(0), "/")
		done := true
		what := "key"
		switch {
		case *recurse && *cas.on:
			return errors.New("use only one of -cas and -recurse")
		case *recurse:
			what = "keys with prefix"
			_, err = kv.DeleteTree(asIs(key), nil)
		case key == "":
			return errMissingKey
		case *cas.on:
			done, _, err = kv.DeleteCAS(&api.KVPair{Key: asIs(key), ModifyIndex: *cas.index}, nil)
		default:
			_, err = kv.Delete(asIs(key), nil)
		}
		if err != nil {
			return command.Failf("Error deleting %s %s: %v", what, key, err)
		}
		if !done {
			return command.Failf("Error! Did not delete key %s: CAS failed", key)
		}
		c.Printf("Success! Deleted %s: %s\n", what, key)
		return nil
	}
}
