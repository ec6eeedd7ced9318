package ui

import (
	"net/http"
	"net/url"
	"strings"
)

// redirectToFragment answers a link made for Consul's or Nomad's UI. Its query is dropped, as it may hold a token.
func redirectToFragment(w http.ResponseWriter, r *http.Request) {
	up := strings.Repeat("../", strings.Count(r.URL.EscapedPath(), "/")-2)
	redirect(w, "./"+up+(&url.URL{Fragment: "/" + strings.TrimPrefix(r.URL.Path, root)}).String())
}

// redirect keeps location relative, unlike http.Redirect, so that a proxy may serve the agent under a prefix.
func redirect(w http.ResponseWriter, location string) {
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusFound)
}
