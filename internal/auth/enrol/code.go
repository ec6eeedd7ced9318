package enrol

import (
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"net/netip"
	"strings"
)

const (
	codePrefix = "muster1"
	secretSize = 16
	pinSize    = 32
	// maxCodeServers bounds the length of a code. One server that answers is enough, since it names the leader.
	maxCodeServers = 5
	maxCodeLength  = 1024
)

// A Code is an invitation as its holder has it.
//
// Its text is codePrefix and then, in base 32: the secret, the pin, each server's length and address, and a CRC-32 of those.
type Code struct {
	secret  [secretSize]byte
	pin     KeyID            // of the CA when the invitation was made
	servers []netip.AddrPort // cluster ports
}

var codeEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)

// reveal returns the code's text.
func (c Code) reveal() string {
	data, _ := hex.AppendDecode(c.secret[:], []byte(c.pin))
	for _, server := range c.servers {
		address, _ := server.MarshalBinary()
		data = append(data, byte(len(address)))
		data = append(data, address...)
	}
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	return codePrefix + strings.ToLower(codeEncoding.EncodeToString(data))
}

// The errors do not quote the text, which may be most of a secret.
var (
	errNotACode = errors.New("that is not an invitation, which starts with " + codePrefix + ": run `muster cluster invite` on a machine of the cluster")
	errDamaged  = errors.New("the invitation is damaged or cut short: copy it again, whole")
)

// ParseCode reads an invitation. The text may be the whole command that `cluster invite` printed, and may have comments.
func ParseCode(text string) (Code, error) {
	var found string
	for line := range strings.Lines(strings.ToLower(text)) {
		line, _, _ = strings.Cut(line, "#")
		for word := range strings.FieldsSeq(line) {
			encoded, isCode := strings.CutPrefix(strings.Trim(word, `"'`), codePrefix)
			if isCode && found != "" && encoded != found {
				return Code{}, errors.New("there are several invitations: give one")
			} else if isCode {
				found = encoded
			}
		}
	}
	if found == "" || len(found) > maxCodeLength {
		return Code{}, errNotACode
	}
	c, ok := decodeCode(found)
	// Encoding it again also checks the checksum, and the spare bits of the last character.
	if !ok || c.reveal() != codePrefix+found {
		return Code{}, errDamaged
	}
	return c, nil
}

func decodeCode(encoded string) (c Code, ok bool) {
	data, err := codeEncoding.DecodeString(strings.ToUpper(encoded))
	if err != nil || len(data) <= secretSize+pinSize+crc32.Size {
		return c, false
	}
	c.secret = [secretSize]byte(data)
	c.pin = KeyID(hex.EncodeToString(data[secretSize:][:pinSize]))
	rest := data[secretSize+pinSize : len(data)-crc32.Size]
	for len(rest) > 0 {
		end := 1 + int(rest[0])
		var server netip.AddrPort
		if end > len(rest) || server.UnmarshalBinary(rest[1:end]) != nil || !server.IsValid() {
			return c, false
		}
		c.servers = append(c.servers, server)
		rest = rest[end:]
	}
	return c, len(c.servers) <= maxCodeServers
}
