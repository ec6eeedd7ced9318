// Package syncdir makes a change to a directory's entries durable.
package syncdir

import (
	"errors"
	"os"
	"runtime"
)

// Sync writes the directory at path to disk. It does nothing on Windows, which cannot sync a directory.
func Sync(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
