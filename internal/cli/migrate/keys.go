package migrate

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hashicorp/consul/api"

	"muster/internal/consul/kv"
)

const keyKind = "key"

// The target's default limits on a transaction. If its own are lower, a batch is halved until it fits.
const (
	batchOps   = 128
	batchBytes = 512 << 10
)

// A keyPass goes over the keys a page at a time. It holds every name, the digests of one page, and the values of one batch.
type keyPass struct {
	*migration
	sessions map[string]api.SessionEntry // the source's, by ID
	batch    []keyWrite
	size     int
}

type keyWrite struct {
	comparison
	api.KVPair
}

type keyDigest struct {
	flags uint64
	value [sha256.Size]byte
}

func digestOf(pair api.KVPair) keyDigest { return keyDigest{pair.Flags, sha256.Sum256(pair.Value)} }

// keys is the step that copies the key-value store. It also lists the sessions, which decide what becomes of a locked key.
func (m *migration) keys() error {
	sessions, err := get[[]api.SessionEntry](m.source, "/v1/session/list")
	if err != nil {
		return fmt.Errorf("read each session: %w", err)
	}
	p := &keyPass{migration: m, sessions: map[string]api.SessionEntry{}}
	for _, s := range sessions {
		p.sessions[s.ID] = s
		m.addFinding("session", s.Node+"/"+s.Name, notCarried, "its holder must make a new one")
	}
	var names []string
	for _, s := range []*side{m.source, m.target} {
		listed, err := get[[]string](s, "/v1/kv/?keys")
		names = append(names, listed...)
		if err != nil && !notFound(err) {
			return fmt.Errorf("list the keys: %w", err)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	done := 0
	var reported time.Time
	for _, page := range paginate("", names, pageSize) {
		if err := p.page(page); err != nil {
			return fmt.Errorf("the keys under %q: %w", page.prefix, err)
		}
		done += page.size
		if done == len(names) || time.Since(reported) > time.Second {
			m.progress(keyKind, done, len(names))
			reported = time.Now()
		}
	}
	return p.flush()
}

func (p *keyPass) page(page page) error {
	unmatched := map[string]keyDigest{}
	err := p.target.eachKey(page, func(had api.KVPair) error {
		unmatched[had.Key] = digestOf(had)
		return nil
	})
	if err != nil {
		return err
	}
	err = p.source.eachKey(page, func(want api.KVPair) error {
		had, present := unmatched[want.Key]
		delete(unmatched, want.Key)
		v := comparison{object: object{keyKind, want.Key}, name: want.Key, present: present, obstacle: p.obstacle(want)}
		if present && had != digestOf(want) {
			v.difference = "its value or flags"
		}
		if want.Session != "" && v.obstacle == "" {
			p.addFinding("lock", want.Key, notCarried, "the key is copied without it")
		}
		if write, _ := p.decide(v); write {
			return p.add(keyWrite{v, want})
		}
		return nil
	})
	for _, name := range slices.Sorted(maps.Keys(unmatched)) {
		p.addOnlyInTarget(keyKind, name)
	}
	return err
}

func (p *keyPass) obstacle(pair api.KVPair) string {
	switch {
	case p.sessions[pair.Session].Behavior == api.SessionBehaviorDelete:
		return "it is locked by a session whose end deletes it"
	case strings.ContainsRune(pair.Key, utf8.RuneError):
		return "its name holds U+FFFD, which is how the source shows bytes that are not UTF-8"
	}
	return errorObstacle((&kv.Op{Verb: kv.Set, Key: pair.Key}).Validate(0))
}

// eachKey visits the entries of a page as they arrive.
func (s *side) eachKey(p page, visit func(api.KVPair) error) error {
	path := "/v1/kv/" + url.PathEscape(p.prefix)
	if !p.exact {
		path += "?recurse"
	}
	var stopped error
	err := s.exchange(http.MethodGet, path, nil, func(r *http.Response) error {
		in := json.NewDecoder(r.Body)
		_, err := in.Token()
		for err == nil && in.More() {
			var pair api.KVPair
			if err = in.Decode(&pair); err == nil {
				stopped = visit(pair)
				err = stopped
			}
		}
		if err == nil { // a list that was cut off lacks its bracket
			_, err = in.Token()
		}
		return err
	})
	if stopped != nil || notFound(err) {
		return stopped
	}
	return err
}

func (p *keyPass) add(w keyWrite) error {
	const framing = 128 // an operation's JSON, besides its key and value
	size := framing + len(w.Key) + base64.StdEncoding.EncodedLen(len(w.Value))
	if len(p.batch) == batchOps || p.size+size > batchBytes {
		if err := p.flush(); err != nil {
			return err
		}
	}
	p.batch = append(p.batch, w)
	p.size += size
	return nil
}

func (p *keyPass) flush() error {
	batch := p.batch
	p.batch, p.size = nil, 0
	if len(batch) == 0 {
		return nil
	}
	return p.send(batch)
}

func (p *keyPass) send(batch []keyWrite) error {
	ops := make([]struct{ KV api.KVTxnOp }, len(batch))
	for i, w := range batch {
		ops[i].KV = api.KVTxnOp{Verb: api.KVSet, Key: w.Key, Value: w.Value, Flags: w.Flags}
	}
	err := p.target.put("/v1/txn", ops)
	_, refused := refusal(err)
	if refused && len(batch) > 1 {
		if err := p.send(batch[:len(batch)/2]); err != nil {
			return err
		}
		return p.send(batch[len(batch)/2:])
	}
	if w := batch[0]; refused && fitsInPath(w.Key) { // base64 makes the largest values too long for a transaction
		err = p.target.exchange(http.MethodPut, fmt.Sprintf("/v1/kv/%s?flags=%d", url.PathEscape(w.Key), w.Flags), w.Value, nil)
	}
	for _, w := range batch {
		if err := p.recordWrite(w.comparison, err); err != nil {
			return err
		}
	}
	return nil
}
