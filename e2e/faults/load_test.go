//go:build faults && linux

package faults_test

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
)

func TestHeavyReadsLeaveTheLeaderItsSeat(t *testing.T) {
	c := start(t, "", 3, "limits { http_max_conns_per_client = 5000 }")
	leader := c.whole()
	client := leader.Client(root)
	for batch := range 200 {
		var ops api.TxnOps
		for i := range 50 {
			ops = append(ops, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVSet, Key: fmt.Sprintf("heavy/%d/%d", batch, i), Value: []byte("x")}})
		}
		_, _, _, err := client.Txn().Txn(ops, nil)
		check(t, err)
	}
	before, until := leader.term(), time.Now().Add(5*time.Second)
	var readers sync.WaitGroup
	var asked atomic.Int64
	for range 1000 {
		readers.Go(func() {
			for time.Now().Before(until) { // no two ask alike, so each list is built anew
				reply, err := http.Get(fmt.Sprintf("%s/v1/kv/heavy/?recurse&token=%s&n=%d", leader.URL(), root, asked.Add(1)))
				if err != nil {
					t.Error(err)
					return
				}
				_, _ = io.Copy(io.Discard, reply.Body)
				if _ = reply.Body.Close(); reply.StatusCode != http.StatusOK && reply.StatusCode != http.StatusServiceUnavailable {
					t.Error(reply.Status)
				}
			}
		})
	}
	for time.Now().Before(until) {
		_, err := client.KV().Put(&api.KVPair{Key: "light", Value: []byte(time.Now().String())}, nil)
		check(t, err)
	}
	readers.Wait()
	if after := leader.term(); after != before {
		t.Errorf("the term went from %v to %v", before, after)
	}
}
