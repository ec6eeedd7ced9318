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

// A KeyOp is a keyring operation that every member carries out and answers. Repeating one does no harm.
type KeyOp string

// The names are those of serf's built-in queries.
const (
	ListKeys   KeyOp = "list-keys"
	InstallKey KeyOp = "install-key"
	UseKey     KeyOp = "use-key"
	RemoveKey  KeyOp = "remove-key"
)

// The first bytes of serf's key messages, which serf keeps private. TestSerfAnswersKeyQueries checks them and the fields of KeyReply.
const keyRequestType, keyReplyType = 7, 8

const keyQueryTries = 3 // queries and replies travel by UDP

// A KeyReply is one member's answer.
type KeyReply struct {
	Result     bool // it succeeded
	Message    string
	Keys       []string // in base64, for ListKeys
	PrimaryKey string
}

// QueryKeys sends op to every live member, and returns the replies by name and the
// names of those that gave none. Serf's KeyManager reports only how many replied.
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

// collect adds to replies until every member in waiting has replied, or the query's time is up.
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
			replies[response.From] = decodeKeyReply(response.Payload)
			delete(waiting, response.From)
		}
	}
	return nil
}

func decodeKeyReply(payload []byte) KeyReply {
	unreadable := KeyReply{Message: "its reply could not be read"}
	body, typed := bytes.CutPrefix(payload, []byte{keyReplyType})
	if !typed {
		return unreadable
	}
	var reply KeyReply
	if err := codec.NewDecoderBytes(body, new(codec.MsgpackHandle)).Decode(&reply); err != nil {
		return unreadable
	}
	return reply
}
