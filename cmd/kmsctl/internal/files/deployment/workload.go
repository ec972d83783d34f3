package deployment

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// A projection is a Secret or a ConfigMap that a volume shows as files.
type projection struct {
	kind   string
	source yamlfile.Node
}

func projectionsOf(volume yamlfile.Node) []projection {
	var found []projection
	for _, source := range append(volume.Get("projected", "sources").Items(), volume) {
		for _, p := range []projection{{"Secret", source.Get("secret")}, {"ConfigMap", source.Get("configMap")}} {
			if p.source.Exists() {
				found = append(found, p)
			}
		}
	}
	return found
}

func (p projection) name() string { return p.source.Get("secretName").Or(p.source.Get("name")).Text() }

// keyAt returns the key that is shown at a path within the volume, or "".
func (p projection) keyAt(file string) string {
	items := p.source.Get("items").Items()
	for _, item := range items {
		if path.Clean(item.Get("path").Text()) == file {
			return item.Get("key").Text()
		}
	}
	if len(items) > 0 {
		return ""
	}
	return file
}

// findObject returns the object that another one refers to. A namespace that is left out matches any.
func (n *Node) findObject(kind, name string, from yamlfile.Node) (Object, bool) {
	wanted := from.Get("metadata", "namespace").Text()
	for _, o := range n.ObjectsOf(kind) {
		if namespace := o.Get("metadata", "namespace").Text(); o.Name() == name && cmp.Or(namespace, wanted) == cmp.Or(wanted, namespace) {
			return o, true
		}
	}
	return Object{}, false
}

// value returns one key of a Secret or a ConfigMap, and whether it is in base64.
func (o Object) value(key string) (value yamlfile.Node, encoded bool) {
	plain, inBase64 := "data", "binaryData"
	if o.Kind() == "Secret" {
		plain, inBase64 = "stringData", "data"
	}
	if value = o.Get(plain, key); value.Exists() {
		return value, false
	}
	return o.Get(inBase64, key), true
}

func decodeBase64(text string) ([]byte, error) {
	return base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
}

// readProjectedConfig follows the flag of a kube-apiserver in a workload to the
// Secret or ConfigMap that holds its EncryptionConfiguration.
func (l *loader) readProjectedConfig(node *Node) (found parts) {
	server := node.APIServer
	flag, _ := server.ConfigFlag()
	place, mount, _ := server.Mounts.Resolve(flag.Text)
	projections := projectionsOf(mount.Volume)
	if len(projections) == 0 || !path.IsAbs(flag.Text) || !Known(flag.Text+place.Path) {
		return found
	}
	file, absent := strings.TrimPrefix(place.Path, "/"), ""
	for _, p := range projections {
		key := p.keyAt(file)
		holder, among := node.findObject(p.kind, p.name(), server.Pod.Node)
		if value, encoded := holder.value(key); key != "" && value.Exists() {
			l.followed[holder.Node] = true
			l.readConfigValue(value, encoded, Source{Path: flag.Text, dir: holder.Source.dir}, &found)
			return found
		} else if key != "" && !among {
			absent = p.kind + " " + p.name()
		}
	}
	if absent != "" {
		l.report.Notef("%s: not checked: the %s, which holds the EncryptionConfiguration, is not among the files", mount.Volume.Pos(), absent)
		return found
	}
	l.report.Add(finding.SocketNotMounted, finding.Error, flag.Pos,
		fmt.Sprintf("kube-apiserver cannot see its EncryptionConfiguration, %s, since the volume %s has no file %s", flag.Text, mount.Volume.Get("name").Text(), file),
		"name the file as its key is named in the "+projections[0].kind+", or as the volume's items rename it")
	return found
}

func (l *loader) readConfigValue(value yamlfile.Node, encoded bool, source Source, into *parts) {
	data := []byte(value.Text())
	if encoded {
		var err error
		if data, err = decodeBase64(value.Text()); err != nil {
			l.report.Add(finding.UnknownField, finding.Error, value.Pos(), "the EncryptionConfiguration is not in base64, as this field needs",
				"encode it, or in a Secret move it to stringData")
			return
		}
	}
	if !l.expand(len(data), value.Pos()) {
		return
	}
	docs, err := value.ParseEmbedded(data)
	var broken *yamlfile.Error
	switch {
	case errors.As(err, &broken):
		l.reportBroken(broken)
	case len(docs) == 0 || !encconfig.Is(docs[0]):
		l.report.Add(finding.ConfigRefused, finding.Error, value.Pos(), "kube-apiserver does not start, since this is not an EncryptionConfiguration",
			"put the configuration under this key, or correct --encryption-provider-config")
	case l.expandAliases(docs, len(data), value.Pos()):
		l.readDocuments(docs[:1], source, into)
	}
}
