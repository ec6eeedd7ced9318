package store

import (
	"sync"

	"github.com/klauspost/compress/zstd"
)

// From Level2 on, a log entry of at least minCompressed bytes is one Zstandard frame. Such an entry mostly repeats
// its field names, and the log's database writes each large entry again with the next three or four.
const minCompressed = 32 << 10

// maxCompressed is the most that a frame may hold, so that a few damaged bytes cannot take a server's memory. A larger entry is stored as it is.
const maxCompressed = 32 << 20

var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<18)))
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		return must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxCompressed)))
	})
)

// compressEntry returns an encoded entry as the log of a cluster at that level holds it.
func compressEntry(entry []byte, level Level) []byte {
	if level < Level2 || len(entry) < minCompressed || len(entry) > maxCompressed {
		return entry
	}
	return compressor().EncodeAll(entry, make([]byte, 0, len(entry)/8))
}

// decompressEntry undoes compressEntry. No CBOR map starts as a frame does.
func decompressEntry(stored []byte) ([]byte, error) {
	var frame zstd.Header
	if frame.Decode(stored) == nil {
		return decompressor().DecodeAll(stored, nil)
	}
	return stored, nil
}

// EntrySize returns the length of a log entry before any compression, which is what the cost of applying it follows.
func EntrySize(stored []byte) int64 {
	var frame zstd.Header
	if frame.Decode(stored) == nil {
		return int64(frame.FrameContentSize)
	}
	return int64(len(stored))
}
