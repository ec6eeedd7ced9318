package dns

import (
	"testing"

	"muster/internal/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }
