package snapshot

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"filippo.io/age"
	"filippo.io/age/armor"

	"muster/internal/cluster"
	"muster/internal/store"
)

// A snapshot's file is its archive, either as it is or encrypted with age.

const ageMagic = "age-encryption.org/"

// ErrNeedsIdentity means that a snapshot is encrypted, and no identity was given. The caller adds how to give one.
var ErrNeedsIdentity = errors.New("the snapshot is encrypted")

func startsWith(r *bufio.Reader, text string) bool {
	start, _ := r.Peek(len(text)) // the next read reports an error
	return string(start) == text
}

// Decrypt returns the archive in a snapshot's file. identityFile holds age's private keys, and is read only if the file is encrypted.
func Decrypt(file io.Reader, identityFile string) (archive io.Reader, encrypted bool, err error) {
	buffered := bufio.NewReader(file)
	var sealed io.Reader = buffered
	if startsWith(buffered, armor.Header) {
		sealed = armor.NewReader(buffered)
	} else if !startsWith(buffered, ageMagic) {
		return buffered, false, nil
	}
	if identityFile == "" {
		return nil, true, ErrNeedsIdentity
	}
	identities, err := readKeys(identityFile, parseIdentity)
	if err != nil {
		return nil, true, err
	}
	archive, err = age.Decrypt(sealed, identities...)
	if _, ok := errors.AsType[*age.NoIdentityMatchError](err); ok {
		return nil, true, fmt.Errorf("the snapshot is not encrypted to any key in %s", identityFile)
	} else if err != nil {
		return nil, true, fmt.Errorf("the encrypted snapshot is damaged: %w", err)
	}
	return archive, true, nil
}

// ReadFile verifies a snapshot's file and decodes its state. identityFile may be empty unless the file is encrypted.
// The program must import every package that declares a table.
func ReadFile(path, identityFile string) (Meta, *store.Snapshot, error) {
	file, err := os.Open(path)
	if err != nil {
		return Meta{}, nil, err
	}
	defer file.Close()
	return decryptAndRead(file, identityFile)
}

func decryptAndRead(file io.Reader, identityFile string) (Meta, *store.Snapshot, error) {
	archive, encrypted, err := Decrypt(file, identityFile)
	if err != nil {
		return Meta{}, nil, err
	}
	meta, state, err := Read(archive)
	meta.Encrypted = encrypted
	return meta, state, err
}

// Seed makes the server that next starts in dataDir a cluster of one, with the state in a snapshot's file.
// It refuses a directory that holds state, and writes nothing before it has verified the whole file.
func Seed(dataDir string, file io.Reader, identityFile string) (Meta, error) {
	if err := cluster.CheckUnused(dataDir); err != nil {
		return Meta{}, err
	}
	meta, state, err := decryptAndRead(file, identityFile)
	if err != nil {
		return meta, err
	}
	return meta, cluster.Seed(dataDir, state, "the snapshot "+meta.ID)
}

// Save verifies an archive while it copies that to an empty file, encrypted if there are recipients. It then syncs the file and reads it back.
func Save(file *os.File, archive io.Reader, recipients []age.Recipient) (Meta, error) {
	written := sha256.New()
	out := bufio.NewWriter(io.MultiWriter(file, written))
	meta, err := copyVerified(out, io.LimitReader(archive, MaxSize+1), recipients)
	if err := cmp.Or(out.Flush(), err); err != nil { // a failed write also fails the verification, so it comes first
		return meta, err
	}
	if err := file.Sync(); err != nil {
		return meta, err
	}
	readBack := sha256.New()
	if _, err := io.Copy(readBack, io.NewSectionReader(file, 0, math.MaxInt64)); err != nil {
		return meta, err
	}
	if !bytes.Equal(readBack.Sum(nil), written.Sum(nil)) {
		return meta, errors.New("the file does not hold what was written to it")
	}
	return meta, nil
}

func copyVerified(to io.Writer, archive io.Reader, recipients []age.Recipient) (Meta, error) {
	if len(recipients) == 0 {
		return Verify(io.TeeReader(archive, to))
	}
	sealed, err := age.Encrypt(to, recipients...)
	if err != nil {
		return Meta{}, err
	}
	meta, err := Verify(io.TeeReader(archive, sealed))
	if err != nil {
		return meta, err
	}
	return meta, sealed.Close()
}
