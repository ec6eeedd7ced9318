package ttl

import (
	"slices"
	"testing"
	"time"
)

func at(seconds int64) time.Time { return time.Unix(seconds, 0) }

var tenSeconds = Lease{TTL: 10 * time.Second}

// sweep sweeps at a second, with a limit of two keys, and checks what expires.
func sweep(t *testing.T, table *Table[string], second int64, lease Lease, live []string, want ...string) {
	t.Helper()
	got := table.Sweep(at(second), 2, func(yield func(string, Lease) bool) {
		for _, key := range live {
			if !yield(key, lease) {
				return
			}
		}
	})
	if !slices.Equal(got, want) {
		t.Errorf("at second %d, %q expired; want %q", second, got, want)
	}
}

func TestAKeyExpiresUnlessItIsRenewed(t *testing.T) {
	var table Table[string]
	live := []string{"a", "b"}
	sweep(t, &table, 0, tenSeconds, live)
	if !table.Renew("a", at(19)) {
		t.Error("a renewal in time was refused")
	}
	sweep(t, &table, 10, tenSeconds, live)
	sweep(t, &table, 11, tenSeconds, live, "b")
	sweep(t, &table, 20, tenSeconds, live, "a", "b")
}

func TestOnlySetRevivesAnExpiredKey(t *testing.T) {
	var table Table[string]
	live := []string{"a"}
	sweep(t, &table, 0, tenSeconds, live)
	sweep(t, &table, 11, tenSeconds, live, "a")
	if table.Renew("a", at(30)) {
		t.Error("an expired key was renewed")
	}
	sweep(t, &table, 12, tenSeconds, live, "a")
	table.Set("a", at(30))
	sweep(t, &table, 13, tenSeconds, live)
}

func TestAKeyIsOverdueDuringItsDelay(t *testing.T) {
	var table Table[string]
	live := []string{"a"}
	lease := Lease{TTL: 10 * time.Second, Delay: 5 * time.Second}
	sweep(t, &table, 0, lease, live)
	if table.Overdue("a", at(10)) || !table.Overdue("a", at(11)) || table.Overdue("unknown", at(11)) {
		t.Error("Overdue does not follow the deadline")
	}
	sweep(t, &table, 15, lease, live)
	sweep(t, &table, 16, lease, live, "a")
}

func TestAKeyBeyondTheLimitCanStillBeRenewed(t *testing.T) {
	var table Table[string]
	live := []string{"a", "b", "c", "d"}
	sweep(t, &table, 0, tenSeconds, live)
	sweep(t, &table, 11, tenSeconds, live, "a", "b")
	if !table.Renew("c", at(30)) {
		t.Error("a key that Sweep has not returned was refused")
	}
	sweep(t, &table, 12, tenSeconds, live[2:], "d")
}

func TestANewLeaderGivesAWholeTTL(t *testing.T) {
	var table Table[string]
	live := []string{"a"}
	sweep(t, &table, 0, tenSeconds, live)
	table.Reset()
	sweep(t, &table, 100, tenSeconds, live)
	sweep(t, &table, 110, tenSeconds, live)
	sweep(t, &table, 111, tenSeconds, live, "a")
}

func TestAKeyThatIsNotLiveIsForgotten(t *testing.T) {
	for keep, wantBeforeDeadline := range map[bool]int{false: 1, true: 2} {
		table := Table[string]{KeepUntilDeadline: keep}
		live := []string{"live"}
		table.Set("gone", at(5))
		sweep(t, &table, 5, tenSeconds, live)
		if got := table.Len(); got != wantBeforeDeadline {
			t.Errorf("KeepUntilDeadline=%v: %d keys before the deadline, want %d", keep, got, wantBeforeDeadline)
		}
		sweep(t, &table, 6, tenSeconds, live)
		if got := table.Len(); got != 1 {
			t.Errorf("KeepUntilDeadline=%v: %d keys after the deadline, want 1", keep, got)
		}
	}
}
