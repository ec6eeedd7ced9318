//go:build kube

package kube_test

import (
	"strings"

	"muster/e2e/docs/guide"
	"muster/internal/lib/version"
)

// followTheGuide runs the manual's commands, and between them does what the controllers and kubelets would.
func followTheGuide(r *release) {
	reader := guide.NewReader(r.T, "../..", "KUBECONFIG="+r.node.Kubeconfig, "IMAGE=muster:"+version.Muster)
	m := &mesh{release: r}
	for _, block := range guide.Read(r.T, "../../docs/kubernetes.md") {
		switch {
		case strings.Contains(block.Text, "apply -f web.yaml"):
			m.aimAt(m.start("injector").IP + ":8080")
		case strings.HasPrefix(block.Text, "helm upgrade"):
			m.aimAtService()
		}
		reader.Follow(block)
		if strings.HasPrefix(block.Text, "helm install") {
			r.up(3)
		}
	}
	if left := r.secrets(); len(left) > 0 {
		r.Errorf("the guide's uninstall leaves %d values in Secrets", len(left))
	}
}
