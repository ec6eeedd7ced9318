package route

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"muster/internal/api/link"
)

// A Translator puts WAN addresses in the JSON of a reply, if its rows are of another datacenter than
// own. asked is the datacenter that answered. It returns nil for a reply that is to stay as it is.
type Translator func(body []byte, asked, own string) ([]byte, error)

// translates reports whether this agent's client is to get the reply through the route's Translator.
// The setting is that of the agent that was asked, so the datacenter that answers needs none.
func (r *Request) translates(status int) bool {
	return r.router.config.TranslateWAN && r.route.Translate != nil && r.sender == nil && status == http.StatusOK
}

func (r *Request) translated(body *link.Body) (*link.Body, error) {
	own := r.router.config.Datacenter
	asked := strings.ToLower(cmp.Or(r.Query.Get("dc"), own))
	return body.Translated(func(plain []byte) ([]byte, error) {
		text, err := r.route.Translate(plain, asked, own)
		if err != nil {
			return nil, fmt.Errorf("translate the addresses in the reply: %w", err)
		}
		if text == nil || !bytes.HasSuffix(plain, []byte("\n")) {
			return text, nil
		}
		var pretty bytes.Buffer // as the reply was
		err = json.Indent(&pretty, append(text, '\n'), "", "    ")
		return pretty.Bytes(), err
	})
}
