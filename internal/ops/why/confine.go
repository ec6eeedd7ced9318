package why

import (
	"net/http"
	"path"
	"strings"
)

// confinedParameter keeps an inquiry to the API that was asked. It is a query parameter so that it reaches whichever server answers.
const confinedParameter = "one_api"

// Confine returns a handler for one API, on which an inquiry uses the other API only if mayCross admits its request.
// Operators may restrict the two APIs' ports differently.
func Confine(next http.Handler, mayCross func(*http.Request) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isInquiry := strings.Contains(r.URL.Path, "/why/") && strings.HasPrefix(path.Clean(r.URL.Path), Path)
		if isInquiry && !mayCross(r) {
			r = r.Clone(r.Context())
			query := r.URL.Query()
			query.Set(confinedParameter, "")
			r.URL.RawQuery = query.Encode()
		}
		next.ServeHTTP(w, r)
	})
}
