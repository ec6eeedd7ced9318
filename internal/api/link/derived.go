package link

import "sync"

// A derived is another form of a Body. It is made once, however many readers share the Body.
type derived struct {
	once sync.Once
	body *Body
	err  error
}

func (d *derived) get(from *Body, derive func([]byte) ([]byte, error)) (*Body, error) {
	d.once.Do(func() {
		var bytes []byte
		if bytes, d.err = derive(from.Bytes); bytes != nil {
			d.body = &Body{Bytes: bytes}
		}
	})
	return d.body, d.err
}

// Translated returns the body with the addresses that translate gives it. If that returns nil, it is b itself.
// Only the first call's translate is used.
func (b *Body) Translated(translate func([]byte) ([]byte, error)) (*Body, error) {
	translated, err := b.translated.get(b, translate)
	if translated == nil {
		return b, err
	}
	return translated, err
}

// Compressed returns the body as compress gives it, or nil if that returns nil. Only the first call's compress is used.
func (b *Body) Compressed(compress func([]byte) []byte) *Body {
	compressed, _ := b.compressed.get(b, func(plain []byte) ([]byte, error) { return compress(plain), nil })
	return compressed
}
