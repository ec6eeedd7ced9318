//go:build linux

package supervisor

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"
)

func TestRotationKeepsTheEndOfTheOutputWithinItsLimits(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		logs := Logs{Root: t.TempDir(), Dir: ".", MaxFiles: rapid.IntRange(1, 4).Draw(rt, "files"), MaxBytes: rapid.Int64Range(1, 40).Draw(rt, "bytes")}
		var written []byte
		var r *rotator
		for range rapid.IntRange(1, 3).Draw(rt, "runs") {
			if r = (&rotator{Logs: logs, prefix: "task.stdout."}); r.resume() != nil {
				rt.Fatal("the log did not open")
			}
			for _, text := range rapid.SliceOfN(rapid.StringMatching(`[a-c\n]{0,30}`), 0, 5).Draw(rt, "writes") {
				r.write([]byte(text))
				written = append(written, text...)
			}
			r.close()
		}
		var kept []byte
		first := max(r.index+1-logs.MaxFiles, 0)
		for index := first; index <= r.index; index++ {
			text, err := os.ReadFile(filepath.Join(logs.Root, r.name(index)))
			if kept = append(kept, text...); err != nil || int64(len(text)) > logs.MaxBytes {
				rt.Fatalf("file %d holds %q: %v", index, text, err)
			}
		}
		entries, _ := os.ReadDir(logs.Root)
		if len(entries) > logs.MaxFiles || !bytes.HasSuffix(written, kept) || first == 0 && len(kept) != len(written) {
			rt.Fatalf("%d files keep %q of %q", len(entries), kept, written)
		}
	})
}
