package cluster

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// PreviousMembers are the other members that an agent knew in its last run, according to serf's snapshot file.
type PreviousMembers struct {
	Alive []string // their addresses
	Gone  []string // the names of those that had failed or left, as far as the file still has them
}

// poolFileName returns the name of a pool's snapshot and keyring files, without the extension.
func poolFileName(wan bool) string {
	if wan {
		return "remote"
	}
	return "local"
}

// PreviousAddressesIn returns the addresses of the members that an agent has saved in dir, on the LAN and on the WAN.
func PreviousAddressesIn(dir, nodeName, wanName string) ([]string, error) {
	lan, lanErr := readPreviousMembers(GossipConfig{Dir: dir, NodeName: nodeName})
	wan, wanErr := readPreviousMembers(GossipConfig{Dir: dir, NodeName: wanName, WAN: true})
	return slices.Concat(lan.Alive, wan.Alive), errors.Join(lanErr, wanErr)
}

// readPreviousMembers parses serf's snapshot file, whose format is private to serf and is checked in previous_test.go.
// It does not use serf's reader, which writes to the file and drops the members that are gone.
func readPreviousMembers(config GossipConfig) (PreviousMembers, error) {
	if config.Dir == "" {
		return PreviousMembers{}, nil
	}
	text, err := os.ReadFile(filepath.Join(config.Dir, poolFileName(config.WAN)+".snapshot"))
	if errors.Is(err, fs.ErrNotExist) {
		return PreviousMembers{}, nil
	}
	return parsePreviousMembers(string(text), config), err
}

func parsePreviousMembers(text string, config GossipConfig) (r PreviousMembers) {
	addresses := map[string]string{}
	for line := range strings.Lines(text) {
		line, whole := strings.CutSuffix(line, "\n")
		kind, rest, _ := strings.Cut(line, ": ")
		switch space := strings.LastIndexByte(rest, ' '); {
		case !whole: // a write that was cut short
		case kind == "alive" && space > 0:
			addresses[rest[:space]] = rest[space+1:]
		case kind == "not-alive":
			addresses[rest] = ""
		case kind == "leave" && !config.RejoinAfterLeave:
			clear(addresses)
		}
	}
	delete(addresses, config.NodeName)
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		if addresses[name] == "" {
			r.Gone = append(r.Gone, name)
		} else {
			r.Alive = append(r.Alive, addresses[name])
		}
	}
	return r
}
