package render

import (
	"cmp"
	"encoding/base64"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// editControlPlane returns the new Secrets that the edited document refers to.
func (s *stager) editControlPlane(doc yamlfile.Draft, stage *stageFiles, r *renderer) (secrets []yamlfile.Draft, err error) {
	kubeadm := doc.At("spec", "kubeadmConfigSpec")
	stage.edit.Configure(kubeadm.At("clusterConfiguration"), s.Today.Installer.APIVersion())
	changed, dropped := s.embedded(stage)
	changed = append(changed, s.widenedPatches(stage)...)
	if s.Today.Plugin() == nil && stage.plugin != nil {
		patch, err := s.prepareControlPlane(kubeadm, stage, r)
		if err != nil {
			return nil, err
		}
		changed = append(changed, patch...)
	}
	kubeadm.DeleteItems("files", func(entry yamlfile.Node) bool { return slices.Contains(dropped, path.Clean(entry.Get("path").Text())) })
	for _, f := range changed {
		at := func(entry yamlfile.Draft) bool { return path.Clean(entry.Read().Get("path").Text()) == f.Path }
		if !slices.ContainsFunc(kubeadm.Items("files"), at) {
			kubeadm.Append("files", yamlfile.Map("path", f.Path, "owner", "root:root", "permissions", f.Mode))
		}
		entry := kubeadm.Items("files")[slices.IndexFunc(kubeadm.Items("files"), at)]
		secret, err := s.setContent(entry, f)
		if err != nil {
			return nil, err
		}
		secrets = append(secrets, secret...)
	}
	return secrets, nil
}

// heldSecrets returns today's Secrets that a KubeadmControlPlane still takes its
// EncryptionConfiguration or its plugin from, so that a stage's folder shows both.
func (s *stager) heldSecrets(doc yamlfile.Draft) (secrets []yamlfile.Draft) {
	for _, secret := range s.Today.Installer.ObjectsOf("Secret") {
		needed := slices.ContainsFunc(doc.Read().Get("spec", "kubeadmConfigSpec", "files").Items(), func(entry yamlfile.Node) bool {
			file := path.Clean(entry.Get("path").Text())
			return entry.Get("contentFrom", "secret", "name").Text() == secret.Name() && (file == s.server.config || file == s.ManifestPath)
		})
		if needed {
			secrets = append(secrets, applicable(secret.Node))
		}
	}
	return secrets
}

// setContent puts a file in its entry, or in a new Secret if it is in one today:
// machines that are a stage behind keep theirs.
func (s *stager) setContent(entry yamlfile.Draft, f embeddedFile) ([]yamlfile.Draft, error) {
	content := cloudInit(f.content)
	// What today's file leaves for cloud-init or clusterctl to fill in stays so.
	if held := entry.Read(); !held.Has("encoding") && len(expandable.FindAllString(f.content, -1)) <= len(expandable.FindAllString(held.Get("content").Text(), -1)) {
		content = cloudInitContent{Text: f.content}
	}
	if entry.Delete("encoding"); content.Base64 {
		entry.Set("encoding", yamlfile.Text("base64"))
	}
	from := entry.Read().Get("contentFrom", "secret")
	if !from.Exists() {
		entry.Set("content", yamlfile.Text(content.Text))
		return nil, fitsClusterAPI(path.Base(f.Path), content.Text)
	}
	name := "kms-" + revision(from.Get("name").Text(), s.Today.Installer.Document().Get("metadata", "name").Text(), f.Path, plan.Digest([]byte(f.content)))
	secret := yamlfile.Map("apiVersion", "v1", "kind", "Secret").Set("metadata", yamlfile.Map("name", name))
	if namespace := s.Today.Installer.Document().Get("metadata", "namespace"); namespace.Exists() {
		secret.At("metadata").Set("namespace", namespace.Draft())
	}
	for _, held := range s.Today.Installer.ObjectsOf("Secret") { // clusterctl move and backups select by label
		if labels := held.Get("metadata", "labels"); held.Name() == from.Get("name").Text() && labels.IsMap() {
			secret.At("metadata").Set("labels", labels.Draft())
		}
	}
	secret.Set("data", yamlfile.Map(from.Get("key").Text(), base64.StdEncoding.EncodeToString([]byte(content.Text))))
	entry.At("contentFrom", "secret").Set("name", yamlfile.Text(name))
	return []yamlfile.Draft{secret}, nil
}

// prepareControlPlane adds what a machine needs before it can have the plugin at all.
func (s *stager) prepareControlPlane(kubeadm yamlfile.Draft, stage *stageFiles, r *renderer) ([]embeddedFile, error) {
	if check := s.JoinPreflight(); check != "" {
		if registration := kubeadm.At("joinConfiguration", "nodeRegistration"); !slices.Contains(registration.Read().Get("ignorePreflightErrors").Texts(), check) {
			registration.Append("ignorePreflightErrors", yamlfile.Text(check))
		}
	}
	if s.Rootless && !strings.Contains(s.Today.Installer.Scripts, "groupadd") {
		for _, name := range []string{"groupadd", "useradd"} {
			command, err := r.include(name, r.installation)
			if err != nil {
				return nil, err
			}
			kubeadm.Append("preKubeadmCommands", yamlfile.Text(command))
		}
	}
	if s.Rootless && s.Today.Config == nil {
		kubeadm.Append("preKubeadmCommands", yamlfile.Text("chgrp "+s.Group+" "+s.server.config))
	}
	if s.Patches() == "" {
		return nil, nil
	}
	patch, err := r.content(PatchFile)
	var files []embeddedFile
	for _, phase := range []string{"initConfiguration", "joinConfiguration"} {
		patches := kubeadm.At(phase, "patches")
		if !patches.Read().Get("directory").Exists() {
			patches.Set("directory", yamlfile.Text(releases.LivenessPatchDir))
		}
		files = append(files, embeddedFile{patchFile(patches.Read().Get("directory").Text()), cmp.Or(widened(patch, stage), patch)})
	}
	return files, err
}

// widenedPatches returns today's liveness patches that leave out too few health checks for a stage.
func (s *stager) widenedPatches(stage *stageFiles) (files []embeddedFile) {
	for _, held := range s.Today.Installer.Files {
		if patch := widened(string(held.Content), stage); path.Base(held.Path) == PatchFile && patch != "" {
			files = append(files, embeddedFile{patchFile(path.Dir(held.Path)), patch})
		}
	}
	return files
}

var livezPath = regexp.MustCompile(`/livez\?[\w=&-]+`)

// widened returns a liveness patch that leaves out each health check of a stage's
// providers, or "" if it does so already.
func widened(patch string, stage *stageFiles) string {
	checks := excludedChecks(stage.step.Rules.Count(encconfig.KMSv1, encconfig.KMSv2))
	if wide := livezPath.ReplaceAllStringFunc(patch, func(probe string) string { return plan.Excluding(probe, checks) }); wide != patch {
		return wide
	}
	return ""
}
