package exercise

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"muster/internal/agent/agenttest"
	"muster/internal/ops/snapshot"
)

// A State is a server's whole state as it is stored, read without the help of today's types.
type State struct {
	Header Header
	Tables map[string][]cbor.RawMessage
	Marks  []cbor.RawMessage

	header cbor.RawMessage
}

// A Header is the first item of a stored state.
type Header struct {
	Format       int
	Index, Floor uint64
	Tables       []struct {
		Name string
		Rows int
	}
	Marks int
}

// ReadState reads an encoded state.
func ReadState(t testing.TB, encoded io.Reader) State {
	t.Helper()
	in := cbor.NewDecoder(encoded)
	items := func(n int) []cbor.RawMessage {
		all := make([]cbor.RawMessage, n)
		for i := range all {
			check(t, in.Decode(&all[i]))
		}
		return all
	}
	s := State{Tables: map[string][]cbor.RawMessage{}, header: items(1)[0]}
	check(t, cbor.Unmarshal(s.header, &s.Header))
	for _, table := range s.Header.Tables {
		s.Tables[table.Name] = items(table.Rows)
	}
	s.Marks = items(s.Header.Marks)
	return s
}

// Unarchive returns the encoded state in a snapshot archive.
func Unarchive(t testing.TB, archive io.Reader) io.Reader {
	t.Helper()
	unzipped, err := gzip.NewReader(archive)
	check(t, err)
	for files := tar.NewReader(unzipped); ; {
		file, err := files.Next()
		check(t, err)
		if file.Name == "state.bin" {
			return files
		}
	}
}

// StateOf returns what one server holds itself, whether or not it leads.
func StateOf(server agenttest.API) State {
	server.T.Helper()
	archive := server.Do(root, "GET", "/v1/snapshot?stale", nil).Want(http.StatusOK).Body
	return ReadState(server.T, Unarchive(server.T, strings.NewReader(archive)))
}

// archive returns the state as a snapshot archive. Rows may have been changed, but not added or removed.
func (s State) archive(t testing.TB) string {
	state := bytes.Clone(s.header)
	for _, table := range s.Header.Tables {
		for _, row := range s.Tables[table.Name] {
			state = append(state, row...)
		}
	}
	for _, mark := range s.Marks {
		state = append(state, mark...)
	}
	meta, err := json.Marshal(snapshot.Meta{Version: 1, ID: "edited", Index: s.Header.Index, Term: 1, Size: int64(len(state))})
	check(t, err)

	var out strings.Builder
	zipped := gzip.NewWriter(&out)
	files := tar.NewWriter(zipped)
	add := func(name string, content []byte) {
		check(t, files.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(content))}))
		_, err := files.Write(content)
		check(t, err)
	}
	add("meta.json", meta)
	add("state.bin", state)
	add("SHA256SUMS", fmt.Appendf(nil, "%x  meta.json\n%x  state.bin\n", sha256.Sum256(meta), sha256.Sum256(state)))
	check(t, files.Close())
	check(t, zipped.Close())
	return out.String()
}
