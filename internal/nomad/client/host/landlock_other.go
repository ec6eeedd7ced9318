//go:build !linux

package host

func landlockVersion() string { return "" }
