package cluster

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/serf/serf"
)

// A KeyOp is a question about keyrings that every member answers. Asking twice does no harm.
type KeyOp string

// The names are those of serf's built-in queries.
const (
	ListKeys   KeyOp = "list-keys"
	InstallKey KeyOp = "install-key"
	UseKey     KeyOp = "use-key"
	RemoveKey  KeyOp = "remove-key"
)

// The first bytes of serf's key messages.
const keyRequestType, keyReplyType = 7, 8

const keyQueryTries = 3 // queries and replies travel by UDP

// A KeyReply is one member's answer.
type KeyReply struct {
	Result     bool // it succeeded
	Message    string
	Keys       []string // in base64, for ListKeys
	PrimaryKey string
}

// QueryKeys puts op to every live member, and returns the replies by name and the
// names of those that gave none. Serf's KeyManager reports only how many did.
func (p *Pool) QueryKeys(ctx context.Context, op KeyOp, key []byte, relayFactor uint8) (replies map[string]KeyReply, silent []string, err error) {
	payload := bytes.NewBuffer([]byte{keyRequestType})
	if err := codec.NewEncoder(payload, new(codec.MsgpackHandle)).Encode(struct{ Key []byte }{key}); err != nil {
		return nil, nil, err
	}
	replies = map[string]KeyReply{}
	for range keyQueryTries {
		waiting := p.liveExcept(replies)
		if len(waiting) == 0 {
			break
		}
		params := p.DefaultQueryParams()
		params.RelayFactor = relayFactor
		query, err := p.Query(serf.InternalQueryPrefix+string(op), payload.Bytes(), params)
		if err != nil {
			return nil, nil, fmt.Errorf("ask the members to %s: %w", op, err)
		}
		if err := collect(ctx, query, waiting, replies); err != nil {
			return nil, nil, err
		}
	}
	return replies, slices.Sorted(maps.Keys(p.liveExcept(replies))), nil
}

func (p *Pool) liveExcept(replies map[string]KeyReply) map[string]bool {
	names := map[string]bool{}
	for _, m := range p.Serf.Members() {
		if _, replied := replies[m.Name]; !replied && m.Status == serf.StatusAlive {
			names[m.Name] = true
		}
	}
	return names
}

// collect adds to replies until nobody is waited for or the query's time is up.
func collect(ctx context.Context, query *serf.QueryResponse, waiting map[string]bool, replies map[string]KeyReply) error {
	defer query.Close()
	for len(waiting) > 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case response, open := <-query.ResponseCh():
			if !open {
				return nil
			}
			var reply KeyReply
			body, typed := bytes.CutPrefix(response.Payload, []byte{keyReplyType})
			if !typed || codec.NewDecoderBytes(body, new(codec.MsgpackHandle)).Decode(&reply) != nil {
				reply = KeyReply{Message: "its reply could not be read"}
			}
			replies[response.From] = reply
			delete(waiting, response.From)
		}
	}
	return nil
}
