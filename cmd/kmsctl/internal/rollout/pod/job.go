package pod

import (
	"crypto/rand"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	namespace = "kube-system"
	jobsPath  = "/apis/batch/v1/namespaces/" + namespace + "/jobs"
	podsPath  = "/api/v1/namespaces/" + namespace + "/pods"

	appName = "kmsctl-node"
	// jobLabel finds a Job's pod. Kubernetes's own label differs between releases.
	jobLabel = "app.kubernetes.io/instance"
	program  = "/kmsctl"

	// longestStep is how long a pod that somebody deletes may go on with its work.
	longestStep = 2 * time.Hour
	// longestLife ends a Job whose pod never started, if kmsctl was killed meanwhile.
	longestLife = 24 * time.Hour
)

func newJobName() string { return appName + "-" + strings.ToLower(rand.Text()[:10]) }

// newJob returns a Job whose one pod needs no scheduler, network plugin, Secret
// or token, and which is deleted when that pod ends.
func newJob(name, node, image string) *batchv1.Job {
	labels := map[string]string{"app.kubernetes.io/name": appName, jobLabel: name}
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec: batchv1.JobSpec{
			BackoffLimit:            new(int32(0)),
			ActiveDeadlineSeconds:   new(int64(longestLife.Seconds())),
			TTLSecondsAfterFinished: new(int32(60)), // time to read why a pod failed
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
				NodeName:                      node,
				HostNetwork:                   true,
				HostPID:                       true,
				DNSPolicy:                     corev1.DNSDefault,
				AutomountServiceAccountToken:  new(false),
				EnableServiceLinks:            new(false),
				RestartPolicy:                 corev1.RestartPolicyNever,
				TerminationGracePeriodSeconds: new(int64(longestStep.Seconds())),
				// Neither a taint nor pressure on the node may evict it during a step.
				Tolerations:       []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
				PriorityClassName: "system-node-critical",
				Containers: []corev1.Container{{
					Name:            "kmsctl",
					Image:           image,
					Command:         []string{program, Command},
					SecurityContext: &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))},
				}},
			}},
		},
	}
}
