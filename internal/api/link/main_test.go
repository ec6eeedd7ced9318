package link

import (
	"testing"

	"muster/internal/lib/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }
