package current

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

func absolute(name string) string {
	if full, err := filepath.Abs(name); err == nil {
		name = full
	}
	return filepath.ToSlash(name)
}

// File returns the content of the file that is at a path on the nodes. Among
// the files on disk, it is the one whose path ends alike, or else its name.
func (c *Cluster) File(onNode string) ([]byte, error) {
	if c.Installer != nil {
		if i := slices.IndexFunc(c.Installer.Files, func(f deployment.EmbeddedFile) bool { return f.Path == onNode && f.Content != nil }); i >= 0 {
			return c.Installer.Files[i].Content, nil
		}
	}
	for _, ending := range []string{onNode, "/" + path.Base(onNode)} {
		var found []byte
		for _, in := range c.inputs {
			if !strings.HasSuffix(absolute(in.Name), ending) {
				continue
			}
			data, err := deployment.ReadFile(in.Name)
			if err != nil {
				return nil, err
			}
			if found != nil && !plan.Same(found, data) {
				return nil, fmt.Errorf("the copies of %s differ; %s", onNode, sameOnEveryNode)
			}
			found = data
		}
		if found != nil {
			return found, nil
		}
	}
	if c.host != nil {
		if data, err := c.host.ReadFile(onNode); err == nil {
			return data, nil
		}
	}
	return nil, fmt.Errorf("the plugin reads %s, which is not among the files; add it to --from", onNode)
}

// ManifestPath returns where on a node the file of a static pod is, or usual if its name says nothing.
func (c *Cluster) ManifestPath(source deployment.Source, manifestsDir, usual string) string {
	switch {
	case source.File != nil:
		return source.File.Path
	case source.Static, path.Ext(source.Path) != "" && (c.Config == nil || c.Config.Source.Path != source.Path):
		return path.Join(manifestsDir, path.Base(source.Path))
	}
	return path.Join(manifestsDir, usual)
}

// UnitPath returns where on a node a unit is.
func UnitPath(source deployment.Source) string {
	if _, onNode, ok := splitUnitPath(source.Path); ok {
		return onNode
	}
	return OwnUnitPath(source)
}

// OwnUnitPath returns where an administrator's version of a unit goes, which overrides a package's.
func OwnUnitPath(source deployment.Source) string {
	return path.Join(deployment.UnitDirs[0], path.Base(source.Path))
}

// WrittenByKubeadm reports whether a static pod has one of kubeadm's annotations.
func WrittenByKubeadm(pod *deployment.Pod) bool {
	return slices.ContainsFunc(pod.Get("metadata", "annotations").Fields(), func(f yamlfile.Field) bool { return strings.HasPrefix(f.Name, "kubeadm.kubernetes.io/") })
}
