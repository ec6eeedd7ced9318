package kubetest

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"muster/internal/agent/agenttest"
)

type keyed struct {
	Name, SecretName string
	DefaultMode      os.FileMode
	Items            []struct {
		Key, Path string
		FieldRef  fieldRef
	}
}

type source struct {
	Secret, ConfigMap, DownwardAPI *keyed
	ServiceAccountToken            *struct{ Audience, Path string }
}

type volume struct {
	Name string
	source
	EmptyDir              *struct{}
	PersistentVolumeClaim *struct{ ClaimName string }
	Projected             *struct {
		DefaultMode os.FileMode
		Sources     []source
	}
}

// VolumeDir returns where on this machine one of the pod's volumes is.
func (p *Pod) VolumeDir(name string) string {
	for _, v := range p.object.Spec.Volumes {
		if v.Name == name && v.PersistentVolumeClaim != nil {
			return filepath.Join(p.node.dir, "claims", p.Namespace, v.PersistentVolumeClaim.ClaimName)
		}
	}
	return filepath.Join(p.dir, "volumes", name)
}

// Refresh brings the volumes up to date, as a kubelet does every minute or so. It waits for Secrets that do not exist yet.
func (p *Pod) Refresh() {
	p.t.Helper()
	group := int(p.ids(container{}).FSGroup)
	for _, v := range p.object.Spec.Volumes {
		dir := p.VolumeDir(v.Name)
		sources := []source{v.source}
		mode := os.FileMode(0)
		must(p.t, os.MkdirAll(dir, 0o755))
		must(p.t, os.Chown(dir, 0, group))
		switch single := cmp.Or(v.Secret, v.ConfigMap, v.DownwardAPI); {
		case v.PersistentVolumeClaim != nil:
			must(p.t, os.MkdirAll(filepath.Join(dir, "lost+found"), 0o700))
			fallthrough
		case v.EmptyDir != nil:
			must(p.t, os.Chmod(dir, os.ModeSetgid|0o775))
			continue
		case v.Projected != nil:
			sources = v.Projected.Sources
			mode = v.Projected.DefaultMode
		case single != nil:
			mode = single.DefaultMode
		default:
			p.t.Fatalf("the node cannot fill the volume %s", v.Name)
		}
		files := map[string][]byte{}
		for _, s := range sources {
			maps.Copy(files, p.files(s))
		}
		for name, content := range files {
			file, err := renameio.NewPendingFile(filepath.Join(dir, name), renameio.WithTempDir(p.dir), renameio.WithStaticPermissions(mode|0o440))
			must(p.t, err)
			_, err = file.Write(content)
			must(p.t, err)
			must(p.t, file.Chown(0, group))
			must(p.t, os.Rename(file.Name(), filepath.Join(dir, name)))
			must(p.t, file.Close())
		}
	}
}

func (p *Pod) files(s source) map[string][]byte {
	files := map[string][]byte{}
	switch {
	case s.ServiceAccountToken != nil:
		var audiences []string
		if s.ServiceAccountToken.Audience != "" {
			audiences = []string{s.ServiceAccountToken.Audience}
		}
		files[s.ServiceAccountToken.Path] = []byte(p.node.Token(p.t, p.Namespace, p.object.Spec.ServiceAccountName, p.Meta, audiences...))
	case s.DownwardAPI != nil:
		for _, item := range s.DownwardAPI.Items {
			files[item.Path] = []byte(p.field(item.FieldRef))
		}
	default:
		kind, ref := "secrets", s.Secret
		if ref == nil {
			kind, ref = "configmaps", s.ConfigMap
		}
		data := p.data(kind, cmp.Or(ref.SecretName, ref.Name))
		if len(ref.Items) == 0 {
			return data
		}
		for _, item := range ref.Items {
			files[item.Path] = data[item.Key]
			if data[item.Key] == nil {
				p.t.Fatalf("%s/%s has no key %q", kind, cmp.Or(ref.SecretName, ref.Name), item.Key)
			}
		}
	}
	return files
}

func (p *Pod) data(kind, name string) map[string][]byte {
	p.t.Helper()
	path := core(p.Namespace, kind, name)
	agenttest.Eventually(p.t, path, func() bool { return p.node.Admin.Get(p.t.Context(), path, nil) == nil })
	secret := struct{ Data map[string][]byte }{map[string][]byte{}}
	if kind == "secrets" {
		must(p.t, p.node.Admin.Get(p.t.Context(), path, &secret))
		return secret.Data
	}
	var configMap struct{ Data map[string]string }
	must(p.t, p.node.Admin.Get(p.t.Context(), path, &configMap))
	for key, value := range configMap.Data {
		secret.Data[key] = []byte(value)
	}
	return secret.Data
}
