//go:build !linux

package engine

type oomWatch struct{}

func watchOOM(string) *oomWatch { return nil }
func (*oomWatch) end() bool     { return false }
