package command

import (
	"errors"
	"os"
	"path/filepath"
)

// WriteFile has fill write a file that only its owner may read, and then puts
// it at path in one step. If fill fails, whatever was at path stays.
func WriteFile(path string, fill func(*os.File) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(fill(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
