package deployment

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

func readKubeadm(o Object, schemaUnknown bool) *Node {
	node := &Node{Installer: Kubeadm, Spec: o.Node, Source: o.Source, root: o.Node, APIServer: kubeadmAPIServer(o.Node), SchemaUnknown: schemaUnknown}
	node.Kubernetes, _ = releases.ParseVersion(strings.TrimPrefix(o.Get("kubernetesVersion").Text(), "stable-"))
	return node
}

// isCompanion reports whether kubeadm reads a document, and check does not.
func isCompanion(o Object) bool {
	return slices.Contains([]string{releases.KubeadmGroup, "kubelet.config.k8s.io", "kubeproxy.config.k8s.io"}, o.group()) &&
		!slices.Contains(kubeadmKinds, o.Kind())
}

func readControlPlane(o Object, kind string, schemaUnknown bool) *Node {
	node := &Node{Installer: ClusterAPI, Spec: o.Get("spec"), Source: o.Source, root: o.Node, SchemaUnknown: schemaUnknown}
	if kind == "KubeadmControlPlaneTemplate" {
		node.Spec, node.Patched = o.Get("spec", "template", "spec"), true // by its ClusterClass
	}
	node.Kubernetes, _ = releases.ParseVersion(node.Spec.Get("version").Text())
	node.APIServer = kubeadmAPIServer(node.ClusterConfiguration())
	return node
}

// ClusterConfiguration returns that part of a kubeadm or Cluster API document.
func (n *Node) ClusterConfiguration() yamlfile.Node {
	if n.Installer == ClusterAPI {
		return n.Spec.Get("kubeadmConfigSpec", "clusterConfiguration")
	}
	return n.Spec
}

func kubeadmAPIServer(cluster yamlfile.Node) *APIServer {
	// Before v1beta1 these were at the top.
	args := cluster.Get("apiServerExtraArgs").Or(cluster.Get("apiServer", "extraArgs"))
	volumes := cluster.Get("apiServerExtraVolumes").Or(cluster.Get("apiServer", "extraVolumes"))
	server := &APIServer{Process: &Process{Pos: args.Pos(), User: rootUser}, MountsPos: volumes.Pos()}

	endpoints := cluster.Get("etcd", "external", "endpoints")
	server.addFlag("etcd-servers", strings.Join(endpoints.Texts(), ","), endpoints)
	for _, arg := range args.Fields() {
		server.addFlag(arg.Name, arg.Value.Text(), arg.Value)
	}
	for _, arg := range args.Items() {
		server.addFlag(arg.Get("name").Text(), arg.Get("value").Text(), arg)
	}

	certificates := cmp.Or(cluster.Get("certificatesDir").Text(), "/etc/kubernetes/pki")
	server.Mounts = sameOnHost("/etc/ssl/certs", certificates)
	names := []string{"ca-certs", "k8s-certs"}
	for _, volume := range volumes.Items() {
		from, to := volume.Get("hostPath").Text(), volume.Get("mountPath").Text()
		if from == "" || to == "" {
			continue
		}
		mount := Mount{Pos: volume.Pos(), Path: path.Clean(to), Source: Place{Path: path.Clean(from)}, Type: volume.Get("pathType").Text()}
		// kubeadm keeps one volume of each name, the last.
		if i := slices.Index(names, volume.Get("name").Text()); i >= 0 {
			server.Mounts[i] = mount
		} else {
			names, server.Mounts = append(names, volume.Get("name").Text()), append(server.Mounts, mount)
		}
	}
	if cluster.Get("featureGates", "RootlessControlPlane").True() {
		server.User = User{Name: releases.KubeadmAPIServerUser, Group: releases.KubeadmAPIServerUser}
	}
	return server
}

// What cloud-init, and clusterctl, fill in later.
var (
	jinja           = regexp.MustCompile(`\{\{.*?\}\}`)
	jinjaOrVariable = regexp.MustCompile(`\{\{.*?\}\}|[$]\{.*?\}`)
)

func (l *loader) finishKubeadm(node *Node) parts {
	config := node.Spec.Get("kubeadmConfigSpec")
	phases := []yamlfile.Node{config.Get("initConfiguration"), config.Get("joinConfiguration")}
	if node.Installer == Kubeadm {
		for _, o := range append(node.ObjectsOf("InitConfiguration"), node.ObjectsOf("JoinConfiguration")...) {
			phases = append(phases, o.Node)
		}
	}
	for _, phase := range phases {
		// The patch that generate writes changes only the probes.
		patches := phase.Get("patches", "directory")
		node.Patched = node.Patched || patches.Exists() && patches.Text() != releases.LivenessPatchDir
		node.LivenessPatched = node.LivenessPatched || patches.Text() == releases.LivenessPatchDir
		port := phase.Get("localAPIEndpoint", "bindPort")
		node.APIServer.addFlag("secure-port", port.Text(), port)
	}
	for _, commands := range []string{"bootCommands", "preKubeadmCommands", "postKubeadmCommands"} {
		node.Scripts += strings.Join(config.Get(commands).Texts(), "\n") + "\n"
	}

	l.template = jinja
	if strings.Contains(node.Spec.Get("version").Text(), "${") {
		l.template = jinjaOrVariable
	}
	defer func() { l.template = nil }()

	var embedded parts
	for _, entry := range config.Get("files").Items() {
		file := EmbeddedFile{Path: path.Clean(entry.Get("path").Text()), Entry: entry}
		node.LivenessPatched = node.LivenessPatched || path.Base(file.Path) == releases.LivenessPatchFile
		content, data, ok := l.fileContent(node, file)
		if !ok {
			node.Files = append(node.Files, file)
			continue
		}
		l.readEmbedded(node, file, content, data, node.Source, &embedded)
		if path.Base(file.Path) == releases.LivenessPatchFile {
			if patch, _ := content.ParseEmbedded(data); len(patch) > 0 {
				node.LivenessPatch = patch[0].Get("spec", "containers").Item(0).Get("livenessProbe", "httpGet", "path")
			}
		}
	}
	return embedded
}

// fileContent returns the decoded content of one of Cluster API's files, and where it stands.
func (l *loader) fileContent(node *Node, file EmbeddedFile) (content yamlfile.Node, data []byte, ok bool) {
	content = file.Entry.Get("content")
	steps := strings.Split(file.Entry.Get("encoding").Text(), "+")
	if from := file.Entry.Get("contentFrom", "secret"); from.Exists() {
		name, key := from.Get("name").Text(), from.Get("key").Text()
		if secret, among := node.findObject("Secret", name, node.root); among {
			var encoded bool
			if content, encoded = secret.value(key); encoded {
				steps = append(steps, "base64")
			}
			l.followed[secret.Node] = true
		}
		if !content.Exists() {
			l.report.Notef("%s: not checked: the content of %s is in the Secret %s, which is not among the files", from.Pos(), file.Path, name)
			return content, nil, false
		}
	}
	if !l.expand(0, content.Pos()) {
		return content, nil, false
	}
	data = []byte(content.Text())
	for _, step := range slices.Backward(steps) {
		var err error
		switch step {
		case "base64":
			data, err = decodeBase64(string(data))
		case "gzip":
			data, err = gunzip(data)
		}
		if step != "" && !l.expand(len(data), content.Pos()) {
			return content, nil, false
		}
		if err != nil {
			if !l.template.MatchString(content.Text()) {
				l.report.Add(finding.UnknownField, finding.Error, content.Pos(), "the content of "+file.Path+" is not "+step+", as its encoding says",
					"encode it again, or correct the field encoding")
			}
			return content, nil, false
		}
	}
	return content, data, true
}

// gunzip stops just past the size at which a file is refused.
func gunzip(data []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(reader, yamlfile.MaxSize+1))
}
