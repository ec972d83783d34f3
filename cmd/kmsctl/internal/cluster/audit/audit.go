// Package audit makes the CronJob that runs "kmsctl status --require-key" each
// day, its RBAC, and an alert on it.
package audit

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
)

// Alert is a Prometheus rule file that watches the CronJob.
//
//go:embed alert.yaml
var Alert string

// A Job is what the daily run proves, and where it finds etcd.
type Job struct {
	Image     string
	Key       string
	Resources []string
	Servers   []string
	Etcd      etcd.ServerOptions // its files are paths on the nodes
	Prefix    string
	// Rewrite has each run rewrite stale objects before its proof.
	Rewrite   bool
	EtcdQuota int64
}

// Manifests returns the RBAC and the CronJob as one YAML stream.
func (j Job) Manifests() (string, error) {
	var documents []string
	for _, object := range append(j.access(), j.cronJob()) {
		document, err := yaml.Marshal(object)
		if err != nil {
			return "", err
		}
		documents = append(documents, strings.TrimSuffix(string(document), "status: {}\n"))
	}
	return strings.Join(documents, "---\n"), nil
}

func meta(namespace string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: cluster.AuditName, Namespace: namespace, Labels: map[string]string{cluster.AuditLabel: cluster.AuditName}}
}

// access allows what status reads, and its throw-away object. It allows no
// Secret to be read, unless the job rewrites them.
func (j Job) access() []runtime.Object {
	rule := func(verb, group, resource string, names ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: names}
	}
	everywhere := []rbacv1.PolicyRule{
		{Verbs: []string{"get"}, NonResourceURLs: []string{"/metrics", "/readyz"}},
		rule("get", "discovery.k8s.io", "endpointslices", "kubernetes"),
		rule("get", "", "namespaces", cluster.AuditNamespace),
		rule("list", "", "nodes"), // to tell a replaced node from a stopped API server
	}
	local := []rbacv1.PolicyRule{rule("list", "coordination.k8s.io", "leases"), rule("list", "", "pods"), rule("list", "batch", "jobs")}
	local = append(local, rule("get", "", "configmaps", cluster.RolloutLock)) // the record of an unfinished change
	for _, name := range cluster.Probeable {
		if encconfig.Covers(j.Resources, encconfig.ParseResource(name), encconfig.Newest) {
			local = append(local, rule("create", "", name), rule("delete", "", name, cluster.ProbeName))
		}
	}
	if j.Rewrite {
		for _, name := range j.Resources {
			res := encconfig.ParseResource(name)
			everywhere = append(everywhere, rbacv1.PolicyRule{Verbs: cluster.RewriteVerbs, APIGroups: []string{res.Group}, Resources: []string{res.Resource}})
		}
		everywhere = append(everywhere,
			rule("list", "admissionregistration.k8s.io", "mutatingwebhookconfigurations"),
			rule("list", "admissionregistration.k8s.io", "mutatingadmissionpolicies"))
	}
	kind := func(name string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: name}
	}
	role := func(kind string) rbacv1.RoleRef {
		return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: cluster.AuditName}
	}
	account := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: cluster.AuditName, Namespace: cluster.AuditNamespace}}
	return []runtime.Object{
		&corev1.ServiceAccount{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: meta(cluster.AuditNamespace)},
		&rbacv1.ClusterRole{TypeMeta: kind("ClusterRole"), ObjectMeta: meta(""), Rules: everywhere},
		&rbacv1.ClusterRoleBinding{TypeMeta: kind("ClusterRoleBinding"), ObjectMeta: meta(""), RoleRef: role("ClusterRole"), Subjects: account},
		&rbacv1.Role{TypeMeta: kind("Role"), ObjectMeta: meta(cluster.AuditNamespace), Rules: local},
		&rbacv1.RoleBinding{TypeMeta: kind("RoleBinding"), ObjectMeta: meta(cluster.AuditNamespace), RoleRef: role("Role"), Subjects: account},
	}
}

func (j Job) cronJob() *batchv1.CronJob {
	const aWeek = 7
	labelled := metav1.ObjectMeta{Labels: meta("").Labels}
	return &batchv1.CronJob{
		TypeMeta:   metav1.TypeMeta{APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "CronJob"},
		ObjectMeta: meta(cluster.AuditNamespace),
		Spec: batchv1.CronJobSpec{
			Schedule:                   "17 3 * * *",
			ConcurrencyPolicy:          batchv1.ForbidConcurrent,
			SuccessfulJobsHistoryLimit: new(int32(aWeek)),
			FailedJobsHistoryLimit:     new(int32(aWeek)),
			JobTemplate: batchv1.JobTemplateSpec{ObjectMeta: labelled, Spec: batchv1.JobSpec{
				// The tries outlast the restart of one API server.
				BackoffLimit:          new(int32(4)),
				ActiveDeadlineSeconds: new(int64(1800)),
				Template:              corev1.PodTemplateSpec{ObjectMeta: labelled, Spec: j.pod()},
			}},
		},
	}
}

func (j Job) pod() corev1.PodSpec {
	container := corev1.Container{
		Name:    "kmsctl",
		Image:   j.Image,
		Command: []string{"/kmsctl"},
		Args:    []string{"status"},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("128Mi")},
		},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser:                new(int64(0)), // root owns the client's key
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	flag := func(name string, values ...string) {
		if value := strings.Join(values, ","); value != "" {
			// The kubelet would expand $(VAR).
			container.Args = append(container.Args, "--"+name+"="+strings.ReplaceAll(value, "$", "$$"))
		}
	}
	flag("require-key", j.Key)
	flag("resources", j.Resources...)
	if j.Rewrite {
		container.Args = append(container.Args, "--rewrite")
	}
	if j.EtcdQuota > 0 {
		flag("etcd-quota", strconv.FormatInt(j.EtcdQuota, 10))
	}
	flag("servers", j.Servers...)
	flag("etcd-endpoints", j.Etcd.Endpoints...)
	flag("etcd-prefix", j.Prefix)

	// etcd often listens on the node's loopback address.
	pod := corev1.PodSpec{ServiceAccountName: cluster.AuditName, RestartPolicy: corev1.RestartPolicyNever, HostNetwork: true}
	for _, file := range [][2]string{{"etcd-cacert", j.Etcd.CAFile}, {"etcd-cert", j.Etcd.CertFile}, {"etcd-key", j.Etcd.KeyFile}} {
		name, path := file[0], file[1]
		flag(name, path)
		if path == "" || slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == path }) {
			continue
		}
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: true})
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: path, Type: new(corev1.HostPathFile)},
		}})
	}
	pod.Containers = []corev1.Container{container}

	// The audit needs Kubernetes 1.27, which has today's label and warns of the older ones.
	pod.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: cluster.ControlPlaneLabels[0], Operator: corev1.NodeSelectorOpExists}},
		}},
	}}}
	// The two labels of a control-plane node have also been its taints.
	for _, taint := range cluster.ControlPlaneLabels[:2] {
		pod.Tolerations = append(pod.Tolerations, corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	}
	return pod
}
