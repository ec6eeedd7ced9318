package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/hashicorp/consul/api"
)

// Instances and keys are both numbered from 0, and item i belongs to service i/perService.
// Each holds the revision that wrote it, so that a reader can tell old from new.
const (
	perService      = 50
	nodesPerService = 5
	valueSize       = 256
	revisionDigits  = 16
)

func (b *bench) items() int { return b.services * perService }
func (b *bench) nodes() int { return b.services * nodesPerService }

func serviceName(s int) string { return "muster-bench-service-" + strconv.Itoa(s) }
func nodeName(n int) string    { return "muster-bench-node-" + strconv.Itoa(n) }
func keyName(i int) string     { return "muster-bench/" + strconv.Itoa(i) }
func keyPath(i int) string     { return "/v1/kv/" + keyName(i) }
func servicePath(s int) string { return "/v1/health/service/" + serviceName(s) + "?passing" }

// address is an instance's, or a node's. Nothing dials it.
func address(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
}

// marker begins the output of a service's checks. No other text in a reply has
// a tilde, so finding all of them costs a small part of decoding the JSON.
func marker(s int) string { return "~" + serviceName(s) + "@" }

var padding = bytes.Repeat([]byte{'.'}, valueSize)

func value(i int, revision int64) []byte {
	v := fmt.Appendf(make([]byte, 0, valueSize), "%0*d %s", revisionDigits, revision, keyName(i))
	return append(v, padding[len(v):]...)
}

func (b *bench) register(c *conn, i int, revision int64) error {
	s := i / perService
	node := i % b.nodes()
	id := fmt.Sprint(serviceName(s), "-", i%perService)
	// Not the client library's type, which has fields that older servers refuse.
	content := fmt.Appendf(nil, `{"Node": %q, "Address": %q,
		"Service": {"ID": %[3]q, "Service": %q, "Address": %q, "Port": 8080},
		"Check": {"CheckID": %[3]q, "Name": %[3]q, "ServiceID": %[3]q, "Status": "passing", "Output": "%[6]s%0*d"}}`,
		nodeName(node), address(node), id, serviceName(s), address(i), marker(s), revisionDigits, revision)
	return c.put("/v1/catalog/register", content)
}

// readService checks that path lists all of a service's instances, and returns their latest revision.
func readService(c *conn, path string, s int) (latest int64, err error) {
	rest, err := c.do(http.MethodGet, path, nil)
	if err != nil {
		return 0, err
	}
	count := 0
	mark := []byte(marker(s))
	for at := bytes.IndexByte(rest, '~'); at >= 0; at = bytes.IndexByte(rest, '~') {
		var ours bool
		rest, ours = bytes.CutPrefix(rest[at:], mark)
		if !ours || len(rest) < revisionDigits {
			return 0, c.badReply(path, "an instance of another service")
		}
		revision, err := strconv.ParseInt(string(rest[:revisionDigits]), 10, 64)
		if err != nil {
			return 0, c.badReply(path, "a damaged check")
		}
		count = count + 1
		latest = max(latest, revision)
	}
	if count != perService || !bytes.HasSuffix(bytes.TrimSpace(rest), []byte("]")) {
		return 0, c.badReply(path, fmt.Sprintf("%d instances, want a list of %d; was seed run, and may the token read them?", count, perService))
	}
	return latest, nil
}

// readKey checks every byte of the value at path, and returns its revision.
func readKey(c *conn, path string, i int) (int64, error) {
	body, err := c.do(http.MethodGet, path, nil)
	if err != nil {
		return 0, err
	}
	_, encoded, _ := bytes.Cut(body, []byte(`"Value":`))
	encoded, _, _ = bytes.Cut(bytes.TrimLeft(encoded, ` "`), []byte(`"`))
	got, _ := base64.StdEncoding.AppendDecode(nil, encoded)
	revision, _ := strconv.ParseInt(string(got[:min(len(got), revisionDigits)]), 10, 64)
	if !bytes.Equal(got, value(i, revision)) {
		return 0, c.badReply(path, "not a value that was written to this key")
	}
	return revision, nil
}

// changeKeys sets or deletes a service's keys in one transaction.
func changeKeys(c *conn, s int, verb api.KVOp) error {
	var ops api.TxnOps
	for i := s * perService; i < (s+1)*perService; i++ {
		ops = append(ops, &api.TxnOp{KV: &api.KVTxnOp{Verb: verb, Key: keyName(i), Value: value(i, 0)}})
	}
	content, _ := json.Marshal(ops)
	body, err := c.do(http.MethodPut, "/v1/txn", content)
	if err != nil {
		return err
	}
	var reply api.TxnResponse
	err = json.Unmarshal(body, &reply)
	if err != nil || len(reply.Errors) > 0 || verb == api.KVSet && len(reply.Results) != perService {
		return c.badReply("/v1/txn", "the transaction failed")
	}
	return nil
}

func (b *bench) seed(ctx context.Context) (result, error) {
	return b.each(ctx, b.services+b.items(), func(c *conn, i int) error {
		if i < b.services {
			return changeKeys(c, i, api.KVSet)
		}
		return b.register(c, i-b.services, 0)
	})
}

func (b *bench) clean(ctx context.Context) (result, error) {
	return b.each(ctx, b.services+b.nodes(), func(c *conn, i int) error {
		if i < b.services {
			return changeKeys(c, i, api.KVDelete)
		}
		return c.put("/v1/catalog/deregister", fmt.Appendf(nil, `{"Node": %q}`, nodeName(i-b.services)))
	})
}
