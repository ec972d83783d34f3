package deployment

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

var (
	// encryptionLine matches a line, other than a comment, with which a script,
	// a list of flags or an embedded file sets up encryption.
	encryptionLine = regexp.MustCompile(`(?m)^[^#\n]*(encryption[-_]provider[-_]config|secrets[-_]encryption|(aescbc|secretbox)EncryptionSecret|` +
		`kind"?: *["']?EncryptionConfig|path: *\S*encryption\S*\.(ya?ml|json))`)
	// encryptionOfEtcd matches a name that says what is encrypted, as etcdEncryption does and rootVolumeEncryption does not.
	encryptionOfEtcd = regexp.MustCompile(`(?i)(etcd|secrets?)[-_]?encryption`)
	// wordsOfEtcd say the same, below a name that only says encryption.
	wordsOfEtcd = []string{"secrets", "aescbc", "aesgcm", "secretbox"}
)

const checkElsewhere = "check what it puts on a node: run 'kmsctl doctor' there, or name kube-apiserver's manifest, the plugin's and the EncryptionConfiguration"

// encryptionSetting returns the first value in a document that plainly
// configures the encryption of etcd, whatever the document's kind.
func encryptionSetting(n yamlfile.Node) (yamlfile.Node, bool) {
	if text := n.Text(); encryptionLine.MatchString(text) {
		return n, true
	}
	for _, item := range n.Items() {
		if at, found := encryptionSetting(item); found {
			return at, true
		}
	}
	for _, field := range n.Fields() {
		if field.Name == "metadata" || field.Name == "openAPIV3Schema" { // these describe, and set nothing
			continue
		}
		if setsEncryption(field) {
			return field.Value, true
		}
		if at, found := encryptionSetting(field.Value); found {
			return at, true
		}
	}
	return n, false
}

func setsEncryption(field yamlfile.Field) bool {
	name, value := field.Name, field.Value
	isProvider := func(entry yamlfile.Node) bool { return encconfig.ReadProvider(entry).Kind != encconfig.Unknown }
	switch firstLine, _, _ := strings.Cut(value.Text(), "\n"); {
	case name == "providers":
		return slices.ContainsFunc(value.Items(), isProvider)
	case name == "kind" && encryptionOfEtcd.MatchString(firstLine), encryptionOfEtcd.MatchString(name), encryptionLine.MatchString(name + ": " + firstLine):
		return true
	}
	return strings.Contains(strings.ToLower(name), "encryption") && hasWordOfEtcd(value)
}

func hasWordOfEtcd(n yamlfile.Node) bool {
	inField := func(f yamlfile.Field) bool { return slices.Contains(wordsOfEtcd, f.Name) || hasWordOfEtcd(f.Value) }
	return slices.Contains(wordsOfEtcd, n.Text()) || slices.ContainsFunc(n.Items(), hasWordOfEtcd) || slices.ContainsFunc(n.Fields(), inField)
}

// encodedSetting is encryptionSetting for the values that a Secret holds in base64.
func encodedSetting(o Object) (yamlfile.Node, bool) {
	for _, field := range o.Get("data").Fields() {
		if data, err := decodeBase64(field.Value.Text()); o.Kind() == "Secret" && err == nil && encryptionLine.Match(data) {
			return field.Value, true
		}
	}
	return o.Node, false
}

// An unreadSetting is where a document that gave nothing to judge configures encryption.
type unreadSetting struct{ document, at yamlfile.Node }

// passOver remembers a document on disk that gave nothing to judge, if it matters.
func (l *loader) passOver(o Object) {
	at, found := encryptionSetting(o.Node)
	if !found {
		at, found = encodedSetting(o)
	}
	// A plan only describes the files beside it.
	if found && o.Source.File == nil && !o.Source.Ignored() && path.Base(o.Source.Path) != plan.PlanFile {
		l.passedOver = append(l.passedOver, unreadSetting{o.Node, at})
	}
}

// warnOfPassedOver reports those that no other document led to.
func (l *loader) warnOfPassedOver() {
	for _, setting := range l.passedOver {
		if !l.followed[setting.document] {
			l.warnNotRead(setting.at.Pos())
		}
	}
}

func (l *loader) warnNotRead(at yamlfile.Pos) {
	l.report.Add(finding.NotChecked, finding.Warning, at, "this configures encryption in a form that is not read, so it was not checked", checkElsewhere)
}

// judged counts what check has rules for.
func (p parts) judged() int { return len(p.nodes) + len(p.plugins) + len(p.configs) }

// progress grows with whatever a file gives, or is reported for.
func (l *loader) progress() int {
	return l.loose.judged() + len(l.loose.pods) + len(l.loose.objects) + len(l.passedOver) + len(l.unread)
}

// warnOfEmptyFile reports a file that gave nothing, if it seems to matter.
func (l *loader) warnOfEmptyFile(in Input, source Source, data []byte) {
	text := yamlfile.Plain(data)
	describes := !in.Named && (extension(in.Name) == ".txt" || path.Base(source.Path) == plan.PlanFile || bytes.ContainsRune(text, 0))
	switch match := encryptionLine.FindIndex(text); {
	case source.Ignored():
	case match != nil && !describes && !bytes.Contains(text, []byte("openAPIV3Schema")):
		l.warnNotRead(yamlfile.Pos{File: in.Name, Line: 1 + bytes.Count(text[:match[0]], []byte("\n"))})
	case in.Named:
		l.report.Add(finding.NotChecked, finding.Warning, yamlfile.Pos{File: in.Name}, "this file holds nothing of a kind that is read, so it was not checked", checkElsewhere)
	}
}
