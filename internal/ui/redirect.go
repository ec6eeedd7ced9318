package ui

import (
	"net/http"
	"strings"
)

// redirectToFragment answers a link made for Consul's or Nomad's UI with the console's own page for it.
func redirectToFragment(w http.ResponseWriter, r *http.Request) {
	path := r.URL.EscapedPath()
	up := strings.Repeat("../", max(strings.Count(path, "/")-2, 0))
	redirect(w, "./"+up+pageFor(strings.TrimPrefix(path, root), r.URL.Query()).fragment())
}

// redirect keeps location relative, unlike http.Redirect, so that a proxy may serve the agent under a prefix.
func redirect(w http.ResponseWriter, location string) {
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusFound)
}
