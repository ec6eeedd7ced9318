package quantity

import "testing"

func TestCompare(t *testing.T) {
	const incomparable = 2
	for pair, want := range map[[2]string]int{
		{"2 GiB", "2048MiB"}: 0, {"2 GB", "2 GiB"}: -1, {"1.1 GHz", "1100 MHz"}: 0, {"0.3 kW", "250 W"}: 1, {"16 GB/s", "15754 MB/s"}: 1,
		{"2 GiB", "2 GiB/s"}: incomparable, {"2 GiB", "2"}: incomparable, {"2 W", "2 MHz"}: incomparable,
	} {
		a, isFirst := Parse(pair[0])
		b, isSecond := Parse(pair[1])
		got, ok := Compare(a, b)
		if !ok {
			got = incomparable
		}
		if !isFirst || !isSecond || got != want {
			t.Errorf("%q: got %d, want %d", pair, got, want)
		}
	}
	for _, text := range []string{"", "GiB", "2 gallons", "535.104.05", "NaN", "2 W/s"} {
		if q, ok := Parse(text); ok {
			t.Errorf("%q was read as %v", text, q)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("2.5 GiB/s")
	f.Fuzz(func(t *testing.T, text string) {
		if q, ok := Parse(text); ok {
			if order, ok := Compare(q, q); order != 0 || !ok {
				t.Errorf("%q differs from itself", text)
			}
		}
	})
}
