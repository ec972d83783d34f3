package deployment

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// Options is what the user says beside the files.
type Options struct {
	Kubernetes, Kops releases.Version
	// Host, if set, says that the files are those of one node, and finds its others.
	Host Host
	// FileRead, if set, is called after each file.
	FileRead func()
}

// Host is a node's file system.
type Host interface {
	ReadFile(name string) ([]byte, error)
	// Name returns a path as findings show it.
	Name(file string) string
	// Names returns the sorted names in a folder, and none if it cannot be read.
	Names(dir string) []string
}

// Result is what the files hold.
type Result struct {
	Nodes []*Node
	Pods  []*Pod // on disk, whichever node they belong to
	// Unread says why each file that could not be read was not. Each also has a finding.
	Unread []error
}

// parts is what some files hold, before it is shared out among nodes.
type parts struct {
	nodes   []*Node
	plugins []*Plugin
	configs []*EncryptionConfig
	pods    []*Pod
	objects []Object
}

type loader struct {
	options  Options
	report   *finding.Report
	loose    parts
	unread   []error
	expanded int            // bytes, towards MaxExpansion
	template *regexp.Regexp // what is filled in later in the file being read

	// passedOver are reported at the end, unless their documents were followed by then.
	passedOver []unreadSetting
	followed   map[yamlfile.Node]bool
}

// Load reads the files. What it cannot read goes to the report.
func Load(inputs []Input, options Options, report *finding.Report) Result {
	l := &loader{options: options, report: report, followed: map[yamlfile.Node]bool{}}
	seen := map[string]bool{}
	for _, in := range inputs {
		in.Path = cmp.Or(in.Path, in.Name)
		absolute, err := filepath.Abs(in.Name)
		if err != nil {
			absolute = in.Name
		}
		if absolute = filepath.ToSlash(absolute); !seen[absolute] {
			seen[absolute] = true
			dir := path.Dir(absolute)
			source := Source{Path: absolute, dir: dir, words: nameWords(absolute), Static: in.Static || path.Base(dir) == "manifests"}
			before := l.progress()
			if data := l.readFile(in, source); l.progress() == before {
				l.warnOfEmptyFile(in, source, data)
			}
		}
		if options.FileRead != nil {
			options.FileRead()
		}
	}
	nodes := l.assemble() // which may add to l.unread
	l.warnOfPassedOver()
	return Result{Nodes: nodes, Pods: l.loose.pods, Unread: l.unread}
}

var (
	yamlExtensions  = []string{".yaml", ".yml", ".manifest"}
	proseExtensions = []string{".md", ".rst", ".adoc", ".html", ".sh", ".go", ".py", ".tf", ".j2", ".tpl", ".tmpl", ".patch", ".diff", ".log"}
	// ourKinds matches a file that is meant to hold something that we check.
	ourKinds = regexp.MustCompile(`(?m)(^|[{,])[ \t]*"?kind"?\s*:\s*["']?(Pod|List|EncryptionConfig\w*|Cluster|\w+Configuration|KubeadmControlPlane\w*)\b`)
)

// shouldParse reports whether a file that cannot be parsed is a fault, and not
// just some other kind of file.
func shouldParse(name string, data []byte) bool {
	if slices.Contains(yamlExtensions, extension(name)) {
		return true
	}
	text := yamlfile.Plain(data)
	return !bytes.ContainsRune(text, 0) && ourKinds.Match(text)
}

func extension(name string) string { return strings.ToLower(path.Ext(name)) }

// readFile returns the content, unless the file is passed over or cannot be opened.
func (l *loader) readFile(in Input, source Source) []byte {
	if extension(in.Name) == ".tf" {
		l.report.Notef("%s: not checked: Terraform is not read; check the output of 'kops get --name CLUSTER -o yaml'", in.Name)
	}
	if slices.Contains(proseExtensions, extension(in.Name)) && !source.Static {
		return nil
	}
	data, err := in.read()
	if err != nil {
		if pathError := new(fs.PathError); errors.As(err, &pathError) {
			err = pathError.Err
		}
		absent := errors.Is(err, errNotAFile) || errors.Is(err, fs.ErrNotExist) // a folder, or a link to nothing
		if in.Named || !absent && (source.Static || shouldParse(in.Name, nil)) {
			l.unread = append(l.unread, fmt.Errorf("%s: %w", in.Name, err))
			l.report.Add(finding.Unreadable, finding.Error, yamlfile.Pos{File: in.Name}, "cannot read the file: "+err.Error(),
				"run as a user who may read it, or move it away")
		}
		return nil
	}
	l.readContent(in, source, data)
	return data
}

func (l *loader) readContent(in Input, source Source, data []byte) {
	if extension(in.Name) == ".service" {
		source.Static = false
		if text := yamlfile.Plain(data); bytes.ContainsRune(text, 0) {
			broken := yamlfile.NotText(in.Name, text)
			l.unread = append(l.unread, broken)
			l.reportBroken(broken)
			return
		}
		l.readUnit(yamlfile.Pos{File: in.Name}, data, source, &l.loose)
		return
	}
	isJSON := extension(in.Name) == ".json"
	if !in.Named && !shouldParse(in.Name, data) && (!isJSON || !bytes.Contains(data, []byte(`"kind"`)) && !bytes.ContainsRune(data, 0)) {
		return
	}
	docs, err := yamlfile.Parse(in.Name, data)
	var broken *yamlfile.Error
	switch {
	case !errors.As(err, &broken):
		if l.expandAliases(docs, len(data), yamlfile.Pos{File: in.Name}) {
			l.readDocuments(docs, source, &l.loose)
		}
	case slices.Contains(proseExtensions, extension(in.Name)), source.Ignored(), extension(in.Name) == ".txt" && !in.Named:
	case !in.Named && !broken.Limit && isTemplate(data):
		l.report.Notef("%s: not checked: it is a template; check what it renders to", in.Name)
	case shouldParse(in.Name, data) || in.Named && (broken.Limit || isJSON || extension(in.Name) == ""):
		l.unread = append(l.unread, broken)
		l.reportBroken(broken)
	default:
		l.report.Notef("%s: not checked: it is not YAML or JSON (%s)", in.Name, broken.Cause)
	}
}

var templateAction = regexp.MustCompile(`\{\{[- ].*\}\}|\{\{[.$].*\}\}|\{%.*%\}`)

func isTemplate(data []byte) bool { return templateAction.Match(data) }

func (l *loader) reportBroken(broken *yamlfile.Error) {
	fix := "correct this line or the one above; look for a tab, wrong indentation, or a bracket or quote left open"
	if broken.Limit {
		fix = "name only the files that install the plugin, or split this one"
	}
	l.report.Add(finding.Unreadable, finding.Error, broken.Pos, broken.Cause, fix)
}

// readEmbedded reads a file that an installer's document holds.
func (l *loader) readEmbedded(node *Node, file EmbeddedFile, content yamlfile.Node, data []byte, in Source, into *parts) {
	if !l.expand(len(content.Text()), content.Pos()) {
		return
	}
	file.Content = data
	node.Files = append(node.Files, file)
	source := Source{Path: file.Path, Static: path.Dir(file.Path) == releases.ManifestsDir, File: &file, dir: in.dir}
	if extension(file.Path) == ".service" {
		l.readUnit(content.Pos(), data, source, into)
		return
	}
	docs, err := content.ParseEmbedded(data)
	var broken *yamlfile.Error
	switch {
	case !errors.As(err, &broken):
		if l.expandAliases(docs, len(data), content.Pos()) {
			l.readDocuments(docs, source, into)
		}
	case bytes.HasPrefix(data, []byte("#!")) || extension(file.Path) == ".sh":
	case !broken.Limit && (isTemplate(data) || l.template != nil && l.template.Match(data)):
		l.report.Notef("%s: not checked: the content of %s is a template", content.Pos(), file.Path)
	case source.Static || ourKinds.Match(data):
		broken.Cause = "the content of " + file.Path + " is " + broken.Cause
		l.reportBroken(broken)
	}
	if len(docs) == 0 || !docs[0].Has("kind") {
		node.Scripts += string(data) + "\n"
	}
}

func (l *loader) readDocuments(docs []yamlfile.Node, source Source, into *parts) {
	for _, doc := range docs {
		o := Object{doc, source}
		group, kind, corrected := l.identify(o)
		before := into.judged()
		switch {
		case strings.HasSuffix(kind, "List") && doc.Has("items"):
			l.readDocuments(doc.Get("items").Items(), source, into)
			continue
		case kind == "Pod":
			l.readPod(o, doc.Get("spec"), into)
		case kind == "DaemonSet" || kind == "Deployment" || kind == "StatefulSet":
			l.readPod(o, doc.Get("spec", "template", "spec"), into)
		case kind == "EncryptionConfiguration":
			into.configs = append(into.configs, &EncryptionConfig{o, encconfig.Read(doc), l.template})
		case group == kopsGroup && kind == "Cluster":
			into.nodes = append(into.nodes, readKopsCluster(o))
		case group == releases.KubeadmGroup && (kind == "ClusterConfiguration" || kind == "MasterConfiguration"):
			node := readKubeadm(o, corrected)
			node.Companions = slices.DeleteFunc(slices.Clone(docs), func(other yamlfile.Node) bool { return !isCompanion(Object{Node: other}) })
			into.nodes = append(into.nodes, node)
		case group == releases.ControlPlaneGroup && strings.HasPrefix(kind, "KubeadmControlPlane"):
			into.nodes = append(into.nodes, readControlPlane(o, kind, corrected))
		case kind == "ConfigMap" && o.Name() == "kubeadm-config" && source.File == nil:
			content := doc.Get("data", "ClusterConfiguration")
			l.readEmbedded(&Node{}, EmbeddedFile{Path: "ClusterConfiguration", Entry: content}, content, []byte(content.Text()), source, into)
		case slices.Contains(supportingKinds, kind):
			into.objects = append(into.objects, o)
		}
		if into.judged() == before {
			l.passOver(o)
		}
	}
}

var supportingKinds = []string{
	"InitConfiguration", "JoinConfiguration", "InstanceGroup", "Cluster", "Secret", "ConfigMap", "Namespace", "AdmissionConfiguration",
	"PodSecurityPolicy", "Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding",
}

// kindOf also knows, by their shape, the documents whose kind is missing or misspelt.
func kindOf(o Object) string {
	kind := o.Kind()
	switch {
	case encconfig.Is(o.Node):
		return "EncryptionConfiguration"
	case o.group() == "" && o.Get("spec", "containers").IsList() && (kind != "" || o.Source.Static):
		return "Pod"
	}
	return kind
}
