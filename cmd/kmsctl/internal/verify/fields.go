package verify

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// The fields that are judged elsewhere, or that only serve what is.
var (
	podFields = regexp.MustCompile(`^\.metadata\.annotations\.aws-encryption-provider/|^\.spec\.volumes\[|^\.spec\.securityContext\.supplementalGroups|` +
		`^\.spec\.(containers|initContainers)\[[^]]*\]\.(image$|command\[|args\[|env\[|volumeMounts\[|resources\.requests\.memory|\w+Probe\.)`)
	installerFields = regexp.MustCompile(`^\.status\.|^\.metadata\.(resourceVersion|uid|generation|managedFields|annotations\.kubectl)|` +
		`(?i:feature[-_]?gates)|^\.spec\.(encryptionConfig|additionalPolicies)`)
)

// checkOtherFields finds what a stage changes in today's documents, beside the plugin's flags and the providers.
func (j *judge) checkOtherFields(s *stage) {
	today := j.today()
	for _, p := range s.plugins {
		was := today.counterpart(p)
		if was == nil {
			continue
		}
		if was.files.Unit != nil && p.files.Unit != nil {
			j.checkUnitSettings(s, was.files.Unit.Settings(), p.files.Unit.Settings())
		}
		if was.files.Pod == nil || p.files.Pod == nil {
			continue
		}
		before, after := leaves(was.files.Pod.Node), leaves(p.files.Pod.Node)
		for _, field := range slices.Concat(lost(before, after), lost(after, before)) {
			// What lets a plugin reach its socket under SELinux is listed with its environment.
			if !podFields.MatchString(field) && (!strings.Contains(field, ".seLinuxOptions.") || !j.says("environment", "SELinux")) {
				j.mustSayField(s, "the plugin's pod", field)
			}
		}
	}
	if today.installer == nil || s.installer == nil {
		return
	}
	ours := today.ownEntries()
	for _, field := range lost(leaves(today.installer.Document()), leaves(s.installer.Document())) {
		isOurs := slices.ContainsFunc(ours, func(entry string) bool { return strings.Contains(field, entry) })
		if !isOurs && !installerFields.MatchString(field) {
			j.mustSayField(s, "the installer's document", field)
		}
	}
}

// unitSettings are to a unit what podFields are to a pod.
var unitSettings = []string{"ExecStart", "Environment", "Type", "SupplementaryGroups"}

func (j *judge) checkUnitSettings(s *stage, before, after map[string][]string) {
	both := maps.Clone(before)
	maps.Copy(both, after)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if !slices.Contains(unitSettings, name) && !slices.Equal(before[name], after[name]) {
			j.mustSay(s.String()+" changes "+name+" of the plugin's unit", name)
		}
	}
}

var fieldName = regexp.MustCompile(`\.(\w+)(\[[^]]*\])?$`)

func (j *judge) mustSayField(s *stage, document, field string) {
	name := ""
	if match := fieldName.FindStringSubmatch(field); match != nil {
		name = match[1]
	}
	// An element is named by its value, which may be a secret.
	shown, _, _ := strings.Cut(field[1:], "[=")
	j.mustSay(s.String()+" changes "+shown+" of "+document, name)
}

// ownEntries returns how leaves names the installer's files that hold the plugin, its files or the providers.
func (s *stage) ownEntries() (entries []string) {
	for _, file := range s.installer.Files {
		ours := path.Base(file.Path) == releases.LivenessPatchFile || s.config != nil && s.config.Source.Path == file.Path
		for _, p := range s.plugins {
			_, mounted := p.files.Mounts.Locate(deployment.Place{Path: file.Path})
			ours = ours || p.planned && (mounted || p.files.Source.Path == file.Path)
		}
		if ours {
			entries = append(entries, "["+elementName(file.Entry, 0)+"]")
		}
	}
	return entries
}

// lost returns the fields of before that after lacks, or has with another value.
func lost(before, after map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(before)), func(field string) bool {
		value, has := after[field]
		return has && value == before[field]
	})
}

// leaves returns each scalar of a document by its path, such as .spec.containers[kms].image.
func leaves(document yamlfile.Node) map[string]string {
	found := map[string]string{}
	var walk func(at string, n yamlfile.Node)
	walk = func(at string, n yamlfile.Node) {
		for _, field := range n.Fields() {
			walk(at+"."+field.Name, field.Value)
		}
		for i, item := range n.Items() {
			walk(at+"["+elementName(item, i)+"]", item)
		}
		if n.Exists() && !n.IsMap() && !n.IsList() {
			found[at] = n.Text()
		}
	}
	walk("", document)
	return found
}

// elementName names an element of a list so that it stays the same when others come or go.
func elementName(item yamlfile.Node, position int) string {
	if item.IsMap() || item.IsList() {
		return cmp.Or(item.Get("name").Text(), item.Get("path").Text(), strconv.Itoa(position))
	}
	return "=" + item.Text()
}

// documentText returns a document as a file of its own.
func documentText(document yamlfile.Node) []byte {
	text, _ := yamlfile.Marshal(document.Draft()) // what was parsed can be written
	return []byte(text)
}
