package link

import (
	"runtime"
	"testing"

	"github.com/fxamacker/cbor/v2"
)

func TestABatchIsCountedBeforeItIsBuilt(t *testing.T) {
	body, err := cbor.Marshal(make([]*BatchedRead, 1000*MaxBatch)) // a byte for each
	if err != nil {
		t.Fatal(err)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err = DecodeBatch(body)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 1<<20 {
		t.Errorf("a body of %d bytes took %d, and gave the error %v", len(body), allocated, err)
	}
}
