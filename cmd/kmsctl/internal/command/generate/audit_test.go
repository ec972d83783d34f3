package generate

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func generateAudit(t *testing.T, args ...string) (string, error) {
	var out bytes.Buffer
	cmd := Command()
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetOut(&out)
	cmd.SetErr(new(bytes.Buffer))
	cmd.SetArgs(append([]string{"audit", "--root", t.TempDir(), "--key", render.ExampleKey, "--image", exampleAuditImage}, args...))
	err := cmd.Execute()
	return out.String(), err
}

func auditPod(t *testing.T, args ...string) corev1.PodSpec {
	t.Helper()
	stream, err := generateAudit(t, args...)
	must.Do(t, err)
	documents := strings.Split(stream, "\n---\n")
	var job batchv1.CronJob
	must.Do(t, yaml.UnmarshalStrict([]byte(documents[len(documents)-2]), &job))
	return job.Spec.JobTemplate.Spec.Template.Spec
}

func wantMounts(t *testing.T, pod corev1.PodSpec, paths ...string) {
	t.Helper()
	var got []string
	for i, mount := range pod.Containers[0].VolumeMounts {
		if host := pod.Volumes[i].HostPath; !mount.ReadOnly || host.Path != mount.MountPath || *host.Type != corev1.HostPathFile {
			t.Errorf("%+v is not a read-only mount of the same file: %+v", mount, host)
		}
		got = append(got, mount.MountPath)
	}
	if !slices.Equal(got, paths) || len(pod.Volumes) != len(paths) {
		t.Errorf("the pod has %d volumes and mounts %q, want %q", len(pod.Volumes), got, paths)
	}
}

func TestAuditAssumesKubeadmAwayFromANode(t *testing.T) {
	t.Parallel()
	wantMounts(t, auditPod(t), kubeadmEtcd.CAFile, kubeadmEtcd.CertFile, kubeadmEtcd.KeyFile)
	wantMounts(t, auditPod(t, "--etcd-endpoints=http://127.0.0.1:2379"))
}

func TestAuditFindsEtcdOnANode(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	manifests := filepath.Join(root, "etc/kubernetes/manifests")
	must.Do(t, os.MkdirAll(manifests, 0o755))
	must.Do(t, os.WriteFile(filepath.Join(manifests, "kube-apiserver.yaml"), []byte(`apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver}
spec:
  containers:
  - command: [kube-apiserver, "--etcd-servers=https://127.0.0.1:4001", --etcd-prefix=/other,
      --etcd-cafile=/pki/ca.crt, --etcd-certfile=/pki/both.pem, --etcd-keyfile=/pki/both.pem]
    volumeMounts: [{name: pki, mountPath: /pki}]
  volumes: [{name: pki, hostPath: {path: /srv/etcd-pki}}]
`), 0o644))
	pod := auditPod(t, "--root", root)
	wantMounts(t, pod, "/srv/etcd-pki/ca.crt", "/srv/etcd-pki/both.pem")
	for _, want := range []string{"--etcd-endpoints=https://127.0.0.1:4001", "--etcd-prefix=/other", "--etcd-key=/srv/etcd-pki/both.pem"} {
		if args := pod.Containers[0].Args; !slices.Contains(args, want) {
			t.Errorf("no %s in %q", want, args)
		}
	}
}

func TestAuditKeepsTextAsText(t *testing.T) {
	t.Parallel()
	const file = "/pki/$(HOME) #\n---\n'x'"
	pod := auditPod(t, "--etcd-cacert", file, "--key", " "+render.ExampleKey+"#envelope\r\n")
	wantMounts(t, pod, file, kubeadmEtcd.CertFile, kubeadmEtcd.KeyFile)
	for _, want := range []string{"--require-key=" + render.ExampleKey, "--etcd-cacert=/pki/$$(HOME) #\n---\n'x'"} {
		if args := pod.Containers[0].Args; !slices.Contains(args, want) {
			t.Errorf("no %q in %q", want, args)
		}
	}
}

func TestOnlyARewritingAuditMayReadObjects(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string][]string{
		"--rewrite=false": nil,
		"--rewrite":       {"/secrets", "example.com/widgets", "apps/*"},
	} {
		stream, err := generateAudit(t, flag, "--resources=secrets,widgets.example.com,*.apps")
		must.Do(t, err)
		var role rbacv1.ClusterRole
		must.Do(t, yaml.UnmarshalStrict([]byte(strings.Split(stream, "\n---\n")[1]), &role))
		var patched []string
		for _, rule := range role.Rules {
			if slices.Contains(rule.Verbs, "patch") {
				patched = append(patched, rule.APIGroups[0]+"/"+rule.Resources[0])
			}
		}
		if !slices.Equal(patched, want) || slices.Contains(auditPod(t, flag).Containers[0].Args, "--rewrite") != (want != nil) {
			t.Errorf("%s: may patch %q, want %q, in\n%s", flag, patched, want, stream)
		}
	}
}

func TestAuditRefusesBadFlags(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]string{
		"--key=alias/k8s":       "an alias",
		"--key=":                "--key: the key is empty",
		"--image=":              "kmsctl's",
		"--resources=,":         "--resources is empty",
		"--servers=http://a":    "https://HOST:PORT",
		"--etcd-key=client.key": "full path",
		"--format=envelope":     "--format does not apply",
		"--out=":                "--out is empty",
	} {
		if out, err := generateAudit(t, flag); err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("%s: got %v, want %q and no output", flag, err, want)
		}
	}
}

func TestOnlyAConfigurationInTheWayWarnsOfProviders(t *testing.T) {
	for name, warns := range map[string]bool{auditFile: false, render.ConfigFile: true} {
		dir, files := t.TempDir(), []render.Output{{Name: name}}
		must.Do(t, render.Write(dir, files, false))
		if err := render.Write(dir, files, false); err == nil || strings.Contains(err.Error(), "providers") != warns {
			t.Errorf("writing %s again: %v", name, err)
		}
	}
}
