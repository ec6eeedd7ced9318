package sandbox

import "testing"

func TestWeightsAreInProportionToCPU(t *testing.T) {
	for cpu, want := range map[uint64]uint64{2: 1, 100: 10, 200: 20, 1000: 100, 4000: 400, 100_000: 10_000, 1 << 18: 10_000} {
		if got := weightOf(cpu); got != want {
			t.Errorf("weightOf(%d) = %d, want %d", cpu, got, want)
		}
	}
}
